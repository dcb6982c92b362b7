//! The one writer of whole files on a mount, for the file tools and for uploads. All of this blocks.
//!
//! New content goes into a temporary file, which is then renamed over the old one, so a reader sees one or the other. A
//! rename would split a file from its hard links, and can lose its owner. Such a file is overwritten in place, from the
//! finished temporary file.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::sync::Arc;

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::OpenOptions;
use sha2::{Digest, Sha256};

use super::files::Content;
use super::mounts::Mount;
use super::root::{Entry, Root};
use crate::random::random_id;
use crate::wire::MAX_BLOB_BYTES;

pub enum WriteMode {
    Replace,
    Append,
    /// For an edit, which must not undo what someone else has written since the file had this SHA-256, in hexadecimal.
    ReplaceIfUnchanged(String),
}

/// A file's new content, in a temporary file beside it. Dropping this removes the temporary file.
pub struct Replacement {
    pub file: File,
    /// The file that is being replaced, if there is one.
    old: Option<File>,
    root: Arc<Root>,
    target: Entry,
    temporary: Entry,
    /// Set if the old file was left half written, so that the temporary file is the only whole copy.
    keeps_temporary: bool,
}

impl Mount {
    /// Writes all of `content` or none, and makes the file and its folders if need be.
    pub fn write(&self, path: &str, content: &[u8], mode: WriteMode) -> io::Result<()> {
        if let WriteMode::Append = mode {
            return self.append(path, content);
        }
        let mut replacement = self.replace(path)?;
        replacement.file.write_all(content)?;
        if let WriteMode::ReplaceIfUnchanged(sha256) = mode
            && !matches!(self.read(path, 0, MAX_BLOB_BYTES + 1)?, Content::File(now, _) if hex::encode(Sha256::digest(&now)) == sha256)
        {
            return Err(io::Error::other("something else changed it meanwhile; read it and try again"));
        }
        replacement.finish()
    }

    /// Begins to replace a file with content that arrives in pieces.
    pub fn replace(&self, path: &str) -> io::Result<Replacement> {
        let (root, target) = self.prepare_to_write(path)?;
        let old = match open_to_write(&target, OpenOptions::new().write(true)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            old => Some(old?),
        };
        let path = target.path.with_file_name(format!(".partial-{}", random_id()));
        let temporary = Entry { dir: target.dir.clone(), path };
        let file = temporary.open(OpenOptions::new().read(true).write(true).create_new(true))?;
        let replacement = Replacement { file, old, root, target, temporary, keeps_temporary: false };
        if let Some(old) = &replacement.old {
            replacement.file.set_permissions(Permissions::from_mode(old.metadata()?.mode() & 0o777))?;
        }
        Ok(replacement)
    }

    fn append(&self, path: &str, content: &[u8]) -> io::Result<()> {
        let (_, target) = self.prepare_to_write(path)?;
        let mut file = open_to_write(&target, OpenOptions::new().append(true).create(true))?;
        let len = file.metadata()?.len();
        file.write_all(content).inspect_err(|_| drop(file.set_len(len)))
    }

    /// Follows links, and makes the folders on the way.
    fn prepare_to_write(&self, path: &str) -> io::Result<(Arc<Root>, Entry)> {
        let root = self.root(true)?;
        let path = root.follow(path);
        let folder = path.parent().filter(|_| path.file_name().is_some());
        root.create_folders(folder.ok_or(io::Error::from_raw_os_error(libc::EISDIR))?)?;
        let target = root.entry_to_change(&path)?;
        Ok((root, target))
    }
}

/// Refuses a read-only file even for root, whom the kernel would let write it.
fn open_to_write(target: &Entry, options: &mut OpenOptions) -> io::Result<File> {
    match target.dir.metadata(&target.path) {
        Ok(meta) if meta.is_file() && meta.permissions().readonly() => {
            Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"))
        }
        // This is the error of a link that leaves the mount.
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => target.open(options.follow(FollowSymlinks::No)),
    }
}

impl Replacement {
    /// Whether there was no such file before.
    pub fn is_new(&self) -> bool {
        self.old.is_none()
    }

    pub fn finish(mut self) -> io::Result<()> {
        // Some file systems find only now that the disk is full.
        self.file.sync_data()?;
        self.root.check_in_place()?;
        match self.old.take() {
            Some(old) if old.metadata()?.nlink() > 1 || copy_attributes(&old, &self.file).is_err() => {
                self.overwrite(old)
            }
            _ => self.temporary.dir.rename(&self.temporary.path, &self.target.dir, &self.target.path),
        }
    }

    fn overwrite(&mut self, old: File) -> io::Result<()> {
        let (old_len, new_len) = (old.metadata()?.len(), self.file.metadata()?.len());
        let copy = |start: u64, end: u64| {
            let (mut from, mut to) = (&self.file, &old);
            from.seek(SeekFrom::Start(start))?;
            to.seek(SeekFrom::Start(start))?;
            io::copy(&mut from.take(end.saturating_sub(start)), &mut to)?;
            to.sync_data()
        };
        // The part that needs new room goes first, so that a full disk leaves the old content whole.
        copy(old_len, new_len).inspect_err(|_| drop(old.set_len(old_len)))?;
        copy(0, old_len.min(new_len)).and_then(|()| old.set_len(new_len)).map_err(|error| {
            self.keeps_temporary = true;
            let name = self.temporary.path.file_name().unwrap_or_default().display();
            io::Error::new(
                error.kind(),
                format!("{error}; it is half written, and all of the new content is in {name}"),
            )
        })
    }
}

/// Gives `new` the owner, group and extended attributes of `old`. Those hold its access list and the user's tags.
fn copy_attributes(old: &File, new: &File) -> io::Result<()> {
    let (wanted, present) = (old.metadata()?, new.metadata()?);
    if (wanted.uid(), wanted.gid()) != (present.uid(), present.gid()) {
        fchown(new, Some(wanted.uid()), Some(wanted.gid()))?;
    }
    // A file system that cannot list them has none.
    for name in xattr::FileExt::list_xattr(old).into_iter().flatten() {
        if let Some(value) = xattr::FileExt::get_xattr(old, &name)? {
            xattr::FileExt::set_xattr(new, &name, &value)?;
        }
    }
    Ok(())
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if !self.keeps_temporary {
            let _ = self.temporary.dir.remove_file(&self.temporary.path);
        }
    }
}
