//! The files of mounts that a saved session had open. They are opened again by their paths, under the policy of the
//! server that resumes it.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::OpenFile;
use super::handles::Handles;
use super::{Descriptors, Mounts};

const MOST_NAMED: usize = 5;

/// How a file was opened.
#[derive(Clone, Serialize, Deserialize)]
pub struct Opened {
    /// The mount's, in the guest.
    pub point: String,
    /// Within the mount.
    pub path: String,
    pub read: bool,
    pub write: bool,
    pub append: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedFiles {
    files: Vec<SavedFile>,
    /// Handles are never given out twice, or a lost one could come to mean another file.
    pub(super) last_handle: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedFile {
    handle: u32,
    opened: Opened,
    /// Whether its path had come to mean another file, or none.
    is_displaced: bool,
    /// See [`Handles`].
    is_stale: bool,
}

impl SavedFiles {
    /// Blocks.
    pub(super) fn new(handles: &Handles, last_handle: u32, mounts: &Mounts) -> Self {
        let save = |(&handle, file): (&u32, &Arc<OpenFile>)| {
            let mount = mounts.iter().find(|mount| mount.point == file.opened.point);
            SavedFile {
                handle,
                is_stale: handles.stale.contains(&handle),
                opened: file.opened.clone(),
                is_displaced: !mount.is_some_and(|mount| mount.has(file)),
            }
        };
        let mut files: Vec<_> = handles.files.iter().map(save).collect();
        files.sort_by_key(|file| file.handle);
        Self { files, last_handle }
    }

    /// Also returns a note on those that could not be opened. Blocks.
    pub(super) fn reopen(&self, mounts: &Mounts, descriptors: &Descriptors) -> (Handles, Option<String>) {
        let (mut handles, mut lost) = (Handles::new(), Vec::new());
        for saved in &self.files {
            match saved.reopen(mounts, descriptors, handles.files.len()) {
                Ok(file) => {
                    handles.files.insert(saved.handle, file.into());
                    handles.stale.extend(saved.is_stale.then_some(saved.handle));
                }
                Err(error) => lost.push(format!("{}/{:.200} ({error})", saved.opened.point, saved.opened.path)),
            }
        }
        let more = lost.len().checked_sub(MOST_NAMED + 1).map(|more| format!(" and {} more", more + 1));
        lost.truncate(MOST_NAMED);
        let note = format!(
            "These open files could not be opened again, so using them raises OSError: {}{}.",
            lost.join(", "),
            more.unwrap_or_default()
        );
        (handles, (!lost.is_empty()).then_some(note))
    }
}

impl SavedFile {
    /// `held` is how many the guest has open so far.
    fn reopen(&self, mounts: &Mounts, descriptors: &Descriptors, held: usize) -> io::Result<OpenFile> {
        let Opened { point, path, read, write, append } = self.opened.clone();
        if self.is_displaced {
            return Err(io::Error::other("it had been moved or deleted"));
        }
        let mount = mounts.iter().find(|mount| mount.point == point);
        let mount = mount.ok_or_else(|| io::Error::other("its folder is no longer mounted"))?;
        let descriptor = descriptors.take(held).map_err(|refusal| io::Error::other(refusal.message))?;
        mount.open(&path, read, write, append, descriptor)
    }
}
