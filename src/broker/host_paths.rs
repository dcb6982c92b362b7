//! Paths on the host, compared by where they lead and not by how they are spelt. Every function blocks.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: usize = 40;

/// A device and an inode.
pub type FileId = (u64, u64);

pub fn id_of(meta: &Metadata) -> FileId {
    (meta.dev(), meta.ino())
}

/// Whether `path` is `folder` or lies in it, under any spelling. Only the last part of either may be a symbolic link.
pub(super) fn is_within(path: &Path, folder: &Path) -> bool {
    let id = |path: &Path| path.symlink_metadata().ok().map(|meta| id_of(&meta));
    path.starts_with(folder) || id(folder).is_some_and(|folder| path.ancestors().any(|above| id(above) == Some(folder)))
}

/// The absolute path with no symbolic links, whether or not it exists.
pub fn resolve(path: &Path) -> PathBuf {
    trace(path).pop().unwrap_or_default()
}

/// Each symbolic link that resolving `path` follows, and last the result.
pub(super) fn trace(path: &Path) -> Vec<PathBuf> {
    let (mut places, mut here) = (Vec::new(), PathBuf::new());
    let mut rest = std::path::absolute(path).unwrap_or_else(|_| path.into());
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { break };
        let mut after = components.as_path().to_owned();
        match next {
            Component::ParentDir => drop(here.pop()),
            Component::CurDir => {}
            _ => here.push(next),
        }
        if let Some(target) = here.read_link().ok().filter(|_| places.len() < MAX_LINKS) {
            places.push(here.clone());
            here.pop();
            after = target.join(after);
        }
        rest = after;
    }
    places.push(here);
    places
}
