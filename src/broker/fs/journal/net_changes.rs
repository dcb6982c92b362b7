//! The net effect of an entry's records: which files are new, changed, moved or gone at its end.
//!
//! A file that is written under a temporary name and then renamed over another thus counts as one replacement.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::format::{Attributes, ChangeGroup, ChangeKind, FileChange, Record};
use super::log::Line;
use super::path_map::{PathMap, after_move, move_descendants, take_descendants};

/// How many changes of each kind a summary names.
const MAX_EXAMPLES: usize = 10;

#[derive(Default)]
pub struct NetChanges {
    /// The files and folders that the records have touched and that still exist, by their present paths.
    pub present: PathMap<PresentFile>,
    /// Those that existed before the first record, and have been removed.
    removed: PathMap<Attributes>,
    /// The longest run of old bytes that was kept, by the offset of the file's [`Record::Modify`].
    overwritten: HashMap<u64, u64>,
}

pub struct PresentFile {
    /// The file's path and attributes before the first record. `None` if it is new.
    origin: Option<(PathBuf, Attributes)>,
    pub is_folder: bool,
    /// The offset of the file's first [`Record::Modify`], and whether that was permanent.
    modify: Option<(Option<u64>, bool)>,
}

impl PresentFile {
    fn existing(path: &Path, old: Attributes) -> Self {
        Self { origin: Some((path.into(), old)), is_folder: old.is_folder(), modify: None }
    }

    pub fn is_new(&self) -> bool {
        self.origin.is_none()
    }

    /// False for a file that was only moved.
    pub fn may_be_written(&self) -> bool {
        !self.is_folder && (self.origin.is_none() || self.modify.is_some())
    }
}

impl NetChanges {
    pub fn of<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Self {
        let mut changes = Self::default();
        lines.into_iter().for_each(|line| changes.apply(line));
        changes
    }

    pub fn apply(&mut self, line: &Line) {
        match &line.record {
            Record::Create { path, is_folder } => {
                self.present.insert(path.clone(), PresentFile { origin: None, is_folder: *is_folder, modify: None });
            }
            Record::Modify { path, old } => {
                let file = self.present.entry(path.clone()).or_insert_with(|| PresentFile::existing(path, *old));
                file.modify.get_or_insert((line.offset, false)).1 |= line.is_permanent;
            }
            Record::OldBytes { of, bytes, .. } => {
                let longest = self.overwritten.entry(*of).or_default();
                *longest = bytes.len.max(*longest);
            }
            Record::Remove { path, old, .. } => {
                let file = self.present.remove(path).unwrap_or_else(|| PresentFile::existing(path, *old));
                self.removed.extend(file.origin);
            }
            Record::Rename { from, to, old } => {
                let file = self.present.remove(from).unwrap_or_else(|| PresentFile::existing(from, *old));
                self.present.insert(to.clone(), file);
                // What is in a moved folder does not count as moved itself.
                for (path, mut file) in take_descendants(&mut self.present, from) {
                    file.origin.iter_mut().for_each(|(origin, _)| *origin = after_move(origin, from, to));
                    self.present.insert(after_move(&path, from, to), file);
                }
                move_descendants(&mut self.removed, from, to);
            }
            Record::OtherWriter { .. } | Record::Call { .. } | Record::End { .. } => {}
        }
    }

    /// Every change. `now` gives the attributes of what is at a path at the entry's end.
    pub fn list(&self, mut now: impl FnMut(&Path) -> Option<Attributes>) -> Vec<(ChangeKind, FileChange)> {
        let mut changes = Vec::new();
        for (path, file) in &self.present {
            let (new, is_folder) = (now(path), file.is_folder);
            let new_size = new.map_or(0, |new| new.size);
            let mut add = |kind, old_path: &Path, old_size| {
                changes.push((
                    kind,
                    FileChange { path: path.clone(), old_path: old_path.into(), is_folder, old_size, new_size },
                ))
            };
            match (self.removed.get(path).filter(|old| old.is_folder() == is_folder), &file.origin) {
                (Some(old), _) if !is_folder => add(ChangeKind::Replaced, path, old.size),
                // A folder that was removed and made again can have changed only its mode.
                (Some(old), None) if new.is_some_and(|new| new.mode != old.mode) => {
                    add(ChangeKind::Attributes, path, 0)
                }
                (None, None) if new.is_some() => add(ChangeKind::Created, path, 0),
                _ => {}
            }
            let Some((old_path, old)) = &file.origin else { continue };
            if old_path != path {
                add(ChangeKind::Moved, old_path, old.size);
            }
            let Some((offset, is_permanent)) = file.modify else { continue };
            let overwritten = offset.and_then(|offset| self.overwritten.get(&offset)).copied().unwrap_or(0);
            let kind = match () {
                () if is_permanent || (overwritten > 0 && overwritten >= old.size) => ChangeKind::Replaced,
                () if overwritten > 0 => ChangeKind::Changed,
                () if !is_folder && new_size > old.size => ChangeKind::Appended,
                () if new.is_some_and(|new| new.looks_like(old) && new.accessed == old.accessed) => continue,
                () => ChangeKind::Attributes,
            };
            add(kind, old_path, old.size);
        }
        for (path, old) in &self.removed {
            if self.present.get(path).is_none_or(|file| file.is_folder != old.is_folder()) {
                let (old_path, is_folder) = (path.clone(), old.is_folder());
                let change = FileChange { path: path.clone(), old_path, is_folder, old_size: old.size, new_size: 0 };
                changes.push((ChangeKind::Deleted, change));
            }
        }
        changes
    }

    /// Marks a file as changed without its old content being kept.
    pub fn set_permanent(&mut self, path: &Path) {
        if let Some((_, is_permanent)) = self.present.get_mut(path).and_then(|file| file.modify.as_mut()) {
            *is_permanent = true;
        }
    }
}

/// Counts the changes of each kind, and keeps a few examples.
pub fn group(changes: Vec<(ChangeKind, FileChange)>) -> Vec<ChangeGroup> {
    let mut groups = BTreeMap::new();
    for (kind, change) in changes {
        let group = groups.entry(kind).or_insert(ChangeGroup { kind, files: 0, folders: 0, examples: Vec::new() });
        *if change.is_folder { &mut group.folders } else { &mut group.files } += 1;
        if group.examples.len() < MAX_EXAMPLES {
            group.examples.push(change);
        }
    }
    groups.into_values().collect()
}
