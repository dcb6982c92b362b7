//! A store in a folder on a disk, which only the server's user can read. `backend.rs` is the caller, and documents the
//! operations. Every method blocks the thread.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::FairMutex;
use tempfile::NamedTempFile;

use super::backend::{ObjectInfo, ObjectVersion};
use crate::cache::key;

/// The folder of files that are still being written.
pub const PARTIAL_FOLDER: &str = "partial";
pub const PARTIAL_PREFIX: &str = "pyodide-mcp-";
/// The file that a server locks for the instant between comparing an object and replacing it.
const LOCK_FILE: &str = "lock";
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Folder {
    root: PathBuf,
    /// This server's threads queue here for the lock file. Without a fair queue, one thread could be starved by the
    /// others.
    lock_queue: FairMutex<()>,
}

/// Turns the error of a missing file into `None`.
fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn locked_by_another() -> io::Error {
    io::Error::other("another process keeps it locked")
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), lock_queue: FairMutex::default() }
    }

    pub fn get(&self, path: &str) -> io::Result<Option<Bytes>> {
        unless_missing(fs::read(self.root.join(path)).map(Bytes::from))
    }

    pub fn read(&self, path: &str) -> io::Result<Option<(Bytes, ObjectVersion)>> {
        Ok(self.get(path)?.map(|content| (content.clone(), ObjectVersion(key(content)))))
    }

    pub fn put(&self, path: &str, content: &[u8]) -> io::Result<()> {
        self.move_into_place(self.partial_file(content)?, path)?;
        self.sync_folder_of(path)
    }

    pub fn replace(
        &self,
        path: &str,
        content: &[u8],
        expected: Option<ObjectVersion>,
    ) -> io::Result<Option<ObjectVersion>> {
        let file = self.partial_file(content)?;
        let queue_guard = self.lock_queue.try_lock_for(LOCK_TIMEOUT).ok_or_else(locked_by_another)?;
        let lock = self.lock()?;
        if self.read(path)?.map(|(_, version)| version) != expected {
            return Ok(None);
        }
        self.move_into_place(file, path)?;
        // Closing the file would not unlock it: a child process that is being started has a copy of the descriptor.
        lock.unlock()?;
        drop(queue_guard);
        self.sync_folder_of(path)?;
        Ok(Some(ObjectVersion(key(content))))
    }

    pub fn remove(&self, path: &str) -> io::Result<()> {
        unless_missing(fs::remove_file(self.root.join(path))).map(drop)
    }

    pub fn remove_if_empty(&self, path: &str) -> io::Result<()> {
        fs::remove_dir(self.root.join(path))
    }

    pub fn list(&self, path: &str) -> io::Result<Vec<ObjectInfo>> {
        let mut objects = Vec::new();
        for child in unless_missing(fs::read_dir(self.root.join(path)))?.into_iter().flatten() {
            let child = child?;
            let path = format!("{path}/{}", child.file_name().to_string_lossy());
            match unless_missing(child.metadata())? {
                Some(meta) if meta.is_dir() => objects.extend(self.list(&path)?),
                Some(meta) => objects.push(ObjectInfo { path, len: meta.len(), modified: meta.modified()? }),
                None => {}
            }
        }
        Ok(objects)
    }

    /// Creates an empty file that is already locked when it appears at `path`.
    pub fn create_locked(&self, path: &str) -> io::Result<File> {
        let file = self.partial_file(&[])?;
        file.as_file().lock()?;
        self.move_into_place(file, path)
    }

    /// Returns whether the file at `path` is missing or no process has locked it.
    pub fn is_unlocked(&self, path: &str) -> io::Result<bool> {
        match unless_missing(File::open(self.root.join(path)))?.map(|file| file.try_lock_shared()) {
            None | Some(Ok(())) => Ok(true),
            Some(Err(TryLockError::WouldBlock)) => Ok(false),
            Some(Err(TryLockError::Error(error))) => Err(error),
        }
    }

    /// Writes `content` to a temporary file and syncs it to the disk. The file vanishes unless it is moved into place.
    fn partial_file(&self, content: &[u8]) -> io::Result<NamedTempFile> {
        let folder = self.root.join(PARTIAL_FOLDER);
        make_folder(&folder)?;
        // Only the error's kind is kept, since the error's text has the host's path, and clients are shown the text.
        let file = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(folder).map_err(|error| error.kind())?;
        file.as_file().write_all(content)?;
        file.as_file().sync_data()?;
        Ok(file)
    }

    fn move_into_place(&self, file: NamedTempFile, path: &str) -> io::Result<File> {
        let path = self.root.join(path);
        make_folder(path.parent().unwrap_or(&self.root))?;
        Ok(file.persist(path)?)
    }

    fn sync_folder_of(&self, path: &str) -> io::Result<()> {
        File::open(self.root.join(path).parent().unwrap_or(&self.root))?.sync_all()
    }

    fn lock(&self) -> io::Result<File> {
        let file = File::options().append(true).create(true).mode(0o600).open(self.root.join(LOCK_FILE))?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                    return Err(locked_by_another());
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}
