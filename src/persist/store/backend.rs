//! The few operations on objects that the rest of `src/persist/store/` needs, on a folder (`folder.rs`) or on a bucket
//! (`bucket.rs`). Each operation has a time limit, and each write is atomic.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, ensure};
use bytes::Bytes;

use super::bucket::Bucket;
use super::folder::Folder;
use crate::config::StoreLocation;

/// The time limit for operations on small objects, such as records and mailboxes, and for removals.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for reading or writing a blob, and for a listing.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(120);

pub enum Backend {
    Folder(Arc<Folder>),
    Bucket(Bucket),
}

/// Changes when an object's content does: a hash of the content in a folder, and the ETag in a bucket.
#[derive(Clone, PartialEq)]
pub struct ObjectVersion(pub String);

/// One object in a listing.
#[derive(Clone)]
pub struct ObjectInfo {
    pub path: String,
    pub len: u64,
    pub modified: SystemTime,
}

impl ObjectInfo {
    pub fn age(&self) -> Duration {
        self.modified.elapsed().unwrap_or_default()
    }

    /// Returns the last part of the object's path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

async fn with_timeout<T>(timeout: Duration, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let outcome = tokio::time::timeout(timeout, work).await;
    outcome.map_err(|_| anyhow!("the store did not answer in {} s", timeout.as_secs()))?
}

/// Runs `work` off the server's one thread.
async fn on_disk<T: Send + 'static>(
    folder: &Arc<Folder>,
    path: &str,
    work: impl FnOnce(&Folder, &str) -> io::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    // Some paths are read from the store, and must not lead out of it.
    ensure!(
        path.split('/').all(|part| !part.is_empty() && !part.starts_with('.')),
        "{path:.100} is no path of a store"
    );
    let (folder, path) = (folder.clone(), path.to_owned());
    let outcome = tokio::task::spawn_blocking(move || work(&folder, &path)).await?;
    outcome.map_err(|error| anyhow::Error::new(error).context("the store's folder failed"))
}

impl Backend {
    pub fn new(location: &StoreLocation) -> anyhow::Result<Self> {
        Ok(match location {
            StoreLocation::Folder(root) => Self::Folder(Folder::new(root).into()),
            StoreLocation::Bucket(config) => Self::Bucket(Bucket::new(config)?),
        })
    }

    /// Returns how often a server polls the store for changes, such as requests in its mailbox.
    pub fn polling_interval(&self) -> Duration {
        Duration::from_millis(if let Self::Folder(_) = self { 100 } else { 500 })
    }

    /// Returns the content and the version of a small object, or `None` if the object does not exist.
    pub async fn read(&self, path: &str) -> anyhow::Result<Option<(Bytes, ObjectVersion)>> {
        match self {
            Self::Folder(folder) => with_timeout(SHORT_TIMEOUT, on_disk(folder, path, Folder::read)).await,
            Self::Bucket(bucket) => with_timeout(SHORT_TIMEOUT, bucket.read(path)).await,
        }
    }

    /// Writes a small object only if its version is `expected`, where `None` means that the object must not exist.
    /// Returns the new version, or `None` if that condition failed.
    pub async fn replace(
        &self,
        path: &str,
        content: Bytes,
        expected: Option<&ObjectVersion>,
    ) -> anyhow::Result<Option<ObjectVersion>> {
        let expected = expected.cloned();
        match self {
            Self::Folder(folder) => {
                let replace = move |folder: &Folder, path: &str| folder.replace(path, &content, expected);
                with_timeout(SHORT_TIMEOUT, on_disk(folder, path, replace)).await
            }
            Self::Bucket(bucket) => with_timeout(SHORT_TIMEOUT, bucket.replace(path, content, expected)).await,
        }
    }

    /// Returns the content of an object that may be large, or `None` if the object does not exist.
    pub async fn get(&self, path: &str) -> anyhow::Result<Option<Bytes>> {
        match self {
            Self::Folder(folder) => with_timeout(LONG_TIMEOUT, on_disk(folder, path, Folder::get)).await,
            Self::Bucket(bucket) => {
                Ok(with_timeout(LONG_TIMEOUT, bucket.read(path)).await?.map(|(content, _)| content))
            }
        }
    }

    /// Writes an object that may be large, unconditionally.
    pub async fn put(&self, path: &str, content: Bytes) -> anyhow::Result<()> {
        match self {
            Self::Folder(folder) => {
                with_timeout(LONG_TIMEOUT, on_disk(folder, path, move |folder, path| folder.put(path, &content))).await
            }
            Self::Bucket(bucket) => with_timeout(LONG_TIMEOUT, bucket.put(path, content)).await,
        }
    }

    /// Removes an object. An object that does not exist is no error.
    pub async fn remove(&self, path: &str) -> anyhow::Result<()> {
        match self {
            Self::Folder(folder) => with_timeout(SHORT_TIMEOUT, on_disk(folder, path, Folder::remove)).await,
            Self::Bucket(bucket) => with_timeout(SHORT_TIMEOUT, bucket.remove(path)).await,
        }
    }

    /// Removes a folder if it is empty. A bucket has no folders.
    pub async fn remove_empty_folder(&self, path: &str) {
        if let Self::Folder(folder) = self {
            let _ = with_timeout(SHORT_TIMEOUT, on_disk(folder, path, Folder::remove_if_empty)).await;
        }
    }

    /// Lists all objects beneath `path`, at any depth.
    pub async fn list(&self, path: &str) -> anyhow::Result<Vec<ObjectInfo>> {
        match self {
            Self::Folder(folder) => with_timeout(LONG_TIMEOUT, on_disk(folder, path, Folder::list)).await,
            Self::Bucket(bucket) => with_timeout(LONG_TIMEOUT, bucket.list(path)).await,
        }
    }

    /// Makes a file that stays locked until the result is dropped or the process dies. Returns `None` for a bucket,
    /// which has no locks.
    pub async fn hold_liveness_lock(&self, path: &str) -> anyhow::Result<Option<std::fs::File>> {
        let Self::Folder(folder) = self else { return Ok(None) };
        with_timeout(SHORT_TIMEOUT, on_disk(folder, path, Folder::create_locked)).await.map(Some)
    }

    /// Returns whether the process that called [`Self::hold_liveness_lock`] on `path` has surely ended. A bucket cannot
    /// tell, so the answer there is `false`.
    pub async fn is_liveness_lock_free(&self, path: &str) -> anyhow::Result<bool> {
        let Self::Folder(folder) = self else { return Ok(false) };
        with_timeout(SHORT_TIMEOUT, on_disk(folder, path, Folder::is_unlocked)).await
    }
}
