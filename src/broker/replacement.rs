//! Replacing a file of a mount whole or not at all. All of this blocks.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

use cap_std::fs::{Dir, MetadataExt, OpenOptions, PermissionsExt};

use super::files::not_regular;
use super::{Content, Mount};
use crate::random::random_id;

/// A file's new content, beside the file. Unless it is finished, it is removed when dropped.
pub struct Replacement {
    pub file: File,
    /// Whether there was no such file before.
    pub is_new: bool,
    root: Arc<Dir>,
    partial: PathBuf,
    path: PathBuf,
}

impl Mount {
    /// Also makes the folders on the way to `path`.
    pub fn replace(&self, path: &str) -> io::Result<Replacement> {
        let (root, path) = (self.root(true)?, self.follow(path.as_ref()));
        let is_folder = || io::Error::from_raw_os_error(libc::EISDIR);
        let (Some(folder), Some(_)) = (path.parent(), path.file_name()) else { return Err(is_folder()) };
        let existing = match root.metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Ok(meta) if meta.is_dir() => return Err(is_folder()),
            Ok(meta) if !meta.is_file() => return Err(not_regular()),
            existing => Some(existing?),
        };
        root.create_dir_all(folder)?;
        let partial = folder.join(format!(".partial-{}", random_id()));
        let file = root.open_with(&partial, OpenOptions::new().write(true).create_new(true))?.into_std();
        let replacement = Replacement { file, is_new: existing.is_none(), root, partial, path };
        if let Some(meta) = existing {
            // This succeeds only for root, whose edit should not take a file from its owner.
            let _ = std::os::unix::fs::fchown(&replacement.file, Some(meta.uid()), Some(meta.gid()));
            replacement.root.set_permissions(&replacement.partial, PermissionsExt::from_mode(meta.mode() & 0o777))?;
        }
        Ok(replacement)
    }

    pub fn write(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let mut replacement = self.replace(path)?;
        replacement.file.write_all(content)?;
        replacement.finish()
    }

    /// For an edit, which must not undo what someone else has written since the file held `before`.
    pub fn write_if_unchanged(&self, path: &str, before: &[u8], content: &[u8]) -> io::Result<()> {
        let mut replacement = self.replace(path)?;
        replacement.file.write_all(content)?;
        match self.read(path, 0, before.len() + 1)? {
            Content::File(now, _) if now == before => replacement.finish(),
            _ => Err(io::Error::other("something else changed it meanwhile; read it and try again")),
        }
    }
}

impl Replacement {
    pub fn finish(self) -> io::Result<()> {
        // Some file systems find only now that the disk is full.
        self.file.sync_data()?;
        self.root.rename(&self.partial, &self.root, &self.path)
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        let _ = self.root.remove_file(&self.partial);
    }
}
