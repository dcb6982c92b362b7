//! The server's own files inside a mount, which guests can neither see nor change. The code in broker/fs consults these
//! paths when it serves a mount. Every method blocks.
//!
//! The files are recognised by inode, as one file can have many paths: through links, through a second mount of its
//! disk, or in another case on a file system that ignores case.

use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::broker::host_paths::{FileId, id_of, is_within, trace};

/// The hidden files and folders of one mount.
#[derive(Clone, Default)]
pub struct HiddenPaths(Vec<Arc<HiddenPath>>);

struct HiddenPath {
    target: TrackedPath,
    is_folder: bool,
    /// Each folder and symbolic link on the way to the target. Moving one would move the target or replace it.
    ancestors: Vec<TrackedPath>,
}

/// A path without symbolic links before its last part, and the inode that it led to when it could last be followed.
struct TrackedPath {
    path: PathBuf,
    id: Mutex<Option<FileId>>,
}

impl TrackedPath {
    fn new(path: &Path) -> Self {
        let tracked = Self { path: path.into(), id: Mutex::default() };
        tracked.id();
        tracked
    }

    /// Returns the path's current inode, or `None` if the path does not exist. If the look-up fails otherwise, as when
    /// a folder has lost its permissions, returns the last known inode.
    fn id(&self) -> Option<FileId> {
        let mut id = self.id.lock();
        match self.path.symlink_metadata() {
            Ok(meta) => *id = Some(id_of(&meta)),
            Err(error) if error.kind() == ErrorKind::NotFound => *id = None,
            Err(_) => {}
        }
        *id
    }
}

impl HiddenPaths {
    /// Hides `path`. A path that does not exist yet is taken to be a folder.
    pub fn add(&mut self, path: &Path) {
        let links_and_target = trace(path);
        let Some(target) = links_and_target.last() else { return };
        let ancestors = links_and_target.iter().flat_map(|path| path.ancestors()).map(TrackedPath::new).collect();
        self.0.push(HiddenPath { target: TrackedPath::new(target), is_folder: !target.is_file(), ancestors }.into());
    }

    /// Returns the hidden paths that a mount of `folder` could reach or redirect.
    pub fn beneath(&self, folder: &Path) -> Self {
        let is_reached = |hidden: &&Arc<HiddenPath>| {
            !is_within(folder, &hidden.target.path) && hidden.ancestors.iter().any(|step| is_within(&step.path, folder))
        };
        Self(self.0.iter().filter(is_reached).cloned().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `path` is one of the hidden paths, or lies in one.
    pub fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|hidden| is_within(path, &hidden.target.path))
    }

    /// Returns the inodes of the hidden paths that exist.
    pub fn ids(&self) -> Vec<FileId> {
        self.0.iter().filter_map(|hidden| hidden.target.id()).collect()
    }

    /// Whether `id` is a folder or a link on the way to a hidden path.
    pub fn leads_through(&self, id: FileId) -> bool {
        self.0.iter().flat_map(|hidden| &hidden.ancestors).any(|step| step.id() == Some(id))
    }

    /// Makes the hidden folders that do not exist, so that a guest cannot put a folder of its own in their place.
    pub fn create_missing(&self) -> io::Result<()> {
        let mut missing = self.0.iter().filter(|hidden| hidden.is_folder && hidden.target.id().is_none());
        missing.try_for_each(|hidden| DirBuilder::new().recursive(true).mode(0o700).create(&hidden.target.path))
    }
}
