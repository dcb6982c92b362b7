//! Operations on a whole folder in a map whose keys are paths. A folder's descendants follow it in the map's order.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

pub type PathMap<V> = BTreeMap<PathBuf, V>;

/// The entries beneath `folder`, at any depth.
pub fn descendants<'a, V>(map: &'a PathMap<V>, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a V)> {
    let later = map.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
    later.take_while(move |(path, _)| path.starts_with(folder))
}

pub fn take_descendants<V>(map: &mut PathMap<V>, folder: &Path) -> Vec<(PathBuf, V)> {
    let paths: Vec<_> = descendants(map, folder).map(|(path, _)| path.clone()).collect();
    paths.into_iter().filter_map(|path| map.remove_entry(&path)).collect()
}

/// Where `path` is once the folder `from` has been moved to `to`.
pub fn after_move(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.into(), |rest| to.iter().chain(rest).collect())
}

/// Moves the entries beneath `from` to the same places beneath `to`.
pub fn move_descendants<V>(map: &mut PathMap<V>, from: &Path, to: &Path) {
    for (path, value) in take_descendants(map, from) {
        map.insert(after_move(&path, from, to), value);
    }
}
