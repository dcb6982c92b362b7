//! The few operations that a store needs, on a folder or on a bucket. Each has a time limit, and each write is atomic.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, ensure};
use bytes::Bytes;

use super::bucket::Bucket;
use super::folder::Folder;
use crate::config::StoreLocation;

/// For records and mailboxes.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
/// For blobs and listings.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(120);

pub enum Backend {
    Folder(Arc<Folder>),
    Bucket(Bucket),
}

/// Changes when an object's content does.
#[derive(Clone, PartialEq)]
pub struct Version(pub String);

#[derive(Clone)]
pub struct Entry {
    pub path: String,
    pub len: u64,
    pub modified: SystemTime,
}

impl Entry {
    pub fn age(&self) -> Duration {
        self.modified.elapsed().unwrap_or_default()
    }

    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

async fn within<T>(patience: Duration, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let outcome = tokio::time::timeout(patience, work).await;
    outcome.map_err(|_| anyhow!("the store did not answer in {} s", patience.as_secs()))?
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

    /// How often it is asked whether something has changed.
    pub fn polling_interval(&self) -> Duration {
        Duration::from_millis(if let Self::Folder(_) = self { 100 } else { 500 })
    }

    /// A small object, if it exists.
    pub async fn read(&self, path: &str) -> anyhow::Result<Option<(Bytes, Version)>> {
        match self {
            Self::Folder(folder) => within(SHORT_TIMEOUT, on_disk(folder, path, Folder::read)).await,
            Self::Bucket(bucket) => within(SHORT_TIMEOUT, bucket.read(path)).await,
        }
    }

    /// Writes a small object if it is as `expected`, where None means that it does not exist. None if it is not.
    pub async fn replace(
        &self,
        path: &str,
        content: Bytes,
        expected: Option<&Version>,
    ) -> anyhow::Result<Option<Version>> {
        let expected = expected.cloned();
        match self {
            Self::Folder(folder) => {
                let replace = move |folder: &Folder, path: &str| folder.replace(path, &content, expected);
                within(SHORT_TIMEOUT, on_disk(folder, path, replace)).await
            }
            Self::Bucket(bucket) => within(SHORT_TIMEOUT, bucket.replace(path, content, expected)).await,
        }
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Option<Bytes>> {
        match self {
            Self::Folder(folder) => within(LONG_TIMEOUT, on_disk(folder, path, Folder::get)).await,
            Self::Bucket(bucket) => Ok(within(LONG_TIMEOUT, bucket.read(path)).await?.map(|(content, _)| content)),
        }
    }

    pub async fn put(&self, path: &str, content: Bytes) -> anyhow::Result<()> {
        match self {
            Self::Folder(folder) => {
                within(LONG_TIMEOUT, on_disk(folder, path, move |folder, path| folder.put(path, &content))).await
            }
            Self::Bucket(bucket) => within(LONG_TIMEOUT, bucket.put(path, content)).await,
        }
    }

    /// It is no error if the object does not exist.
    pub async fn remove(&self, path: &str) -> anyhow::Result<()> {
        match self {
            Self::Folder(folder) => within(SHORT_TIMEOUT, on_disk(folder, path, Folder::remove)).await,
            Self::Bucket(bucket) => within(SHORT_TIMEOUT, bucket.remove(path)).await,
        }
    }

    /// Removes a folder if it is empty. A bucket has none.
    pub async fn tidy(&self, path: &str) {
        if let Self::Folder(folder) = self {
            let _ = within(SHORT_TIMEOUT, on_disk(folder, path, Folder::remove_if_empty)).await;
        }
    }

    /// All objects beneath `path`.
    pub async fn list(&self, path: &str) -> anyhow::Result<Vec<Entry>> {
        match self {
            Self::Folder(folder) => within(LONG_TIMEOUT, on_disk(folder, path, Folder::list)).await,
            Self::Bucket(bucket) => within(LONG_TIMEOUT, bucket.list(path)).await,
        }
    }

    /// Makes a file that stays locked until the result is dropped or the process dies. A bucket has no such thing.
    pub async fn show_life(&self, path: &str) -> anyhow::Result<Option<std::fs::File>> {
        let Self::Folder(folder) = self else { return Ok(None) };
        within(SHORT_TIMEOUT, on_disk(folder, path, Folder::create_locked)).await.map(Some)
    }

    /// Whether the process that called [`Self::show_life`] on `path` has surely ended.
    pub async fn shows_death(&self, path: &str) -> anyhow::Result<bool> {
        let Self::Folder(folder) = self else { return Ok(false) };
        within(SHORT_TIMEOUT, on_disk(folder, path, Folder::is_unlocked)).await
    }
}
