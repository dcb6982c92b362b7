//! The files of mounts that a saved session had open. They are opened again by their paths, under the policy of the
//! server that resumes it.

use std::io;

use serde::{Deserialize, Serialize};

use super::files::Opened;
use super::handles::{Handle, Handles};
use super::mounts::Mounts;
use super::stamp::{Difference, Stamp, difference_since};
use crate::broker::descriptors::Descriptors;

const MAX_NAMED: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedFiles {
    files: Vec<SavedFile>,
    /// Handles are never given out twice, or a lost one could come to mean another file.
    pub last_handle: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedFile {
    handle: u32,
    opened: Opened,
    /// Whether the file's path had come to mean another file, or none.
    is_displaced: bool,
    /// See [`Handle`] for this field and the next two. Saves of release 398a0d9 lack those two, and must still open.
    #[serde(rename = "is_stale")]
    has_lost_lock: bool,
    #[serde(default)]
    is_outdated: bool,
    stamp: Option<Stamp>,
}

impl SavedFiles {
    pub fn any_is_writable(&self) -> bool {
        self.files.iter().any(|file| file.opened.write)
    }

    /// Blocks.
    pub fn new(handles: &Handles, last_handle: u32, mounts: &Mounts) -> Self {
        let save = |(&handle, Handle { file, has_lost_lock, is_outdated, stamp, .. }): (&u32, &Handle)| {
            let mount = mounts.iter().find(|mount| mount.point == file.opened.point);
            SavedFile {
                handle,
                has_lost_lock: *has_lost_lock,
                is_outdated: *is_outdated,
                stamp: stamp.clone(),
                opened: file.opened.clone(),
                is_displaced: !mount.is_some_and(|mount| mount.has(file)),
            }
        };
        let mut files: Vec<_> = handles.open.iter().map(save).collect();
        files.sort_by_key(|file| file.handle);
        Self { files, last_handle }
    }

    /// Opens the files, with a note on any that could not be opened. `saved_at` is the end of the saved call, in
    /// milliseconds since 1970. Blocks.
    pub fn reopen(&self, mounts: &Mounts, descriptors: &Descriptors, saved_at: u64) -> (Handles, Option<String>) {
        let (mut handles, mut lost) = (Handles::new(), Vec::new());
        for saved in &self.files {
            match saved.reopen(mounts, descriptors, handles.open.len(), saved_at) {
                Ok(handle) => drop(handles.open.insert(saved.handle, handle)),
                Err(error) => lost.push(format!("{}/{:.200} ({error})", saved.opened.point, saved.opened.path)),
            }
        }
        let more = lost.len().checked_sub(MAX_NAMED + 1).map(|more| format!(" and {} more", more + 1));
        lost.truncate(MAX_NAMED);
        let note = format!(
            "These open files could not be opened again, so using them raises OSError: {}{}.",
            lost.join(", "),
            more.unwrap_or_default()
        );
        (handles, (!lost.is_empty()).then_some(note))
    }
}

impl SavedFile {
    /// `held` is how many files the guest has open so far.
    fn reopen(&self, mounts: &Mounts, descriptors: &Descriptors, held: usize, saved_at: u64) -> io::Result<Handle> {
        let Opened { point, path, read, write, append } = self.opened.clone();
        if self.is_displaced {
            return Err(io::Error::other("it had been moved or deleted"));
        }
        let mount = mounts.iter().find(|mount| mount.point == point);
        let mount = mount.ok_or_else(|| io::Error::other("its folder is no longer mounted"))?;
        let descriptor = descriptors.take(held).map_err(|refusal| io::Error::other(refusal.message))?;
        let mut handle = Handle::new(mount.open(&path, read, write, append, descriptor)?);
        (handle.has_lost_lock, handle.is_outdated) = (self.has_lost_lock, self.is_outdated);
        let file = &handle.file.file;
        handle.stamp = Some(Stamp::of(file)?);
        match self.stamp.as_ref().map_or_else(|| difference_since(file, saved_at), |saved| saved.difference_of(file))? {
            Difference::Replaced => return Err(io::Error::other("another file has replaced it")),
            difference => handle.note_outside_change(difference),
        }
        Ok(handle)
    }
}
