//! Gets wheels by SHA-256 for [`Packages`](super::Packages): from memory, from the cache folder, from a saved session,
//! or by downloading them. A wheel's hash is checked whenever it is opened from one of the last three.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;
use url::Url;

use super::download::{DownloadError, Downloader, Downloads, retrying, write_body};
use super::wheel::Wheel;
use crate::blocking::blocking;
use crate::cache::{Cache, key};

/// How many wheels have their lists of files in memory. Any other wheel is read from the cache again when it is needed.
const MAX_OPEN_WHEELS: usize = 128;
const CANNOT_WRITE: &str = "cannot write to the cache";

/// A URL or a path on the host, of a wheel or of a folder of wheels.
#[derive(Clone)]
pub enum WheelLocation {
    Web(Url),
    Local(PathBuf),
}

/// Gets a wheel's file from where sessions are saved.
pub type SavedWheel = Arc<dyn Fn() -> BoxFuture<'static, anyhow::Result<Bytes>> + Send + Sync>;

pub struct WheelCache {
    pub cache: Cache,
    pub downloader: Downloader,
    /// By hash, each wheel that [`Self::obtain`] has returned: its name, and where to get it again.
    sources: Mutex<HashMap<String, (String, WheelLocation)>>,
    /// By hash, the wheels of the sessions that were resumed. Their original source may have gone.
    saved: Mutex<HashMap<String, SavedWheel>>,
    /// The wheels in memory, with their hashes. The most recently used wheel is at the back.
    open: Mutex<VecDeque<(String, WheelCell)>>,
}

/// Holds a wheel once it has been opened. Callers that want the same wheel wait for the same cell.
type WheelCell = Arc<OnceCell<Arc<Wheel>>>;

/// When a wheel keeps its file open, which makes the wheel safe from the pruning of the cache.
#[derive(Clone, Copy, PartialEq)]
enum KeepOpen {
    OnlyIfUncached,
    Always,
}

/// Returns a wheel's path within the cache.
fn entry(sha256: &str) -> String {
    format!("wheels/{sha256}")
}

fn sha256_of(mut file: &File) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    file.rewind()?;
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            len => hasher.update(&buffer[..len]),
        }
    }
}

/// Returns the file's contents if they match `sha256`.
fn read_verified(mut file: File, sha256: &str) -> anyhow::Result<Bytes> {
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    ensure!(hex::encode(Sha256::digest(&content)) == sha256, "a wheel does not match its hash");
    Ok(content.into())
}

/// Checks and opens the wheel in `scratch`, and moves the file into the cache if possible. Returns the hash and the
/// wheel. Blocks.
fn check_and_keep(
    scratch: NamedTempFile,
    expected: Option<String>,
    keep_open: KeepOpen,
    cache: Cache,
) -> anyhow::Result<(String, Arc<Wheel>)> {
    let sha256 = sha256_of(scratch.as_file())?;
    if let Some(expected) = expected {
        ensure!(sha256 == expected, "its SHA-256 is {sha256}, and should be {expected}");
    }
    let wheel = Wheel::open(io::BufReader::new(scratch.reopen()?))?;
    let is_cached = cache.keep(scratch, &entry(&sha256)).is_ok();
    let closes = is_cached && keep_open == KeepOpen::OnlyIfUncached;
    let wheel = if closes { wheel.close(cache, entry(&sha256)) } else { wheel };
    Ok((sha256, Arc::new(wheel)))
}

impl WheelCache {
    pub fn new(cache: Cache, downloader: Downloader) -> Self {
        Self { cache, downloader, sources: Mutex::default(), saved: Mutex::default(), open: Mutex::default() }
    }

    /// Whether [`Self::obtain`] has returned the wheel, or [`Self::adopt`] has registered it.
    pub fn knows(&self, sha256: &str) -> bool {
        self.sources.lock().contains_key(sha256) || self.saved.lock().contains_key(sha256)
    }

    /// Registers a wheel of a session that is resumed.
    pub fn adopt(&self, sha256: &str, saved: SavedWheel) {
        self.saved.lock().insert(sha256.into(), saved);
    }

    /// Returns the whole file of a known wheel.
    pub async fn file(&self, sha256: &str) -> anyhow::Result<Bytes> {
        let (cache, wanted) = (self.cache.clone(), sha256.to_owned());
        let from_cache = move || read_verified(cache.open(&entry(&wanted))?, &wanted);
        let (saved, source) = (self.saved.lock().get(sha256).cloned(), self.sources.lock().get(sha256).cloned());
        match (blocking(from_cache).await, source, saved) {
            (Ok(content), _, _) => Ok(content),
            (Err(_), Some((name, from)), _) => {
                let scratch = self.copy_to_scratch(&name, &from, &Downloads::default()).await?;
                let wanted = sha256.to_owned();
                blocking(move || read_verified(scratch.reopen()?, &wanted)).await
            }
            (Err(_), None, Some(saved)) => saved().await,
            (Err(error), None, None) => Err(error),
        }
    }

    /// Returns a known wheel, fetching it again if need be.
    pub async fn get(&self, sha256: &str, downloads: &Downloads) -> anyhow::Result<Arc<Wheel>> {
        self.reopen(sha256, KeepOpen::OnlyIfUncached, downloads).await
    }

    /// Gets a wheel again whose file is gone, or no longer reads as it did when its hash was checked.
    pub async fn replace(
        &self,
        sha256: &str,
        damaged: &Arc<Wheel>,
        downloads: &Downloads,
    ) -> anyhow::Result<Arc<Wheel>> {
        self.open.lock().retain(|(_, cell)| !cell.get().is_some_and(|wheel| Arc::ptr_eq(wheel, damaged)));
        // If the cache is too small for the wheel, the wheel must not be downloaded again for each of its files.
        self.reopen(sha256, KeepOpen::Always, downloads).await
    }

    /// Returns a known wheel from the first place that has it: memory, the cache, a saved session, or its source.
    async fn reopen(&self, sha256: &str, keep_open: KeepOpen, downloads: &Downloads) -> anyhow::Result<Arc<Wheel>> {
        let (saved, source) = (self.saved.lock().get(sha256).cloned(), self.sources.lock().get(sha256).cloned());
        ensure!(saved.is_some() || source.is_some(), "no such wheel");
        let fill = || async {
            let mut wheel = self.load(sha256, keep_open).await;
            if let (Err(_), Some(saved)) = (&wheel, saved) {
                wheel = self.unpack_saved(saved, sha256, keep_open).await;
            }
            match (wheel, source) {
                (Err(_), Some((name, from))) => {
                    Ok(self.download(&name, &from, Some(sha256.into()), keep_open, downloads).await?.1)
                }
                (wheel, _) => wheel,
            }
        };
        Ok(self.cell(sha256).get_or_try_init(fill).await?.clone())
    }

    async fn unpack_saved(&self, saved: SavedWheel, sha256: &str, keep_open: KeepOpen) -> anyhow::Result<Arc<Wheel>> {
        let (content, cache, expected) = (saved().await?, self.cache.clone(), sha256.to_owned());
        let unpack = move || {
            let mut scratch = cache.scratch().or_else(|_| NamedTempFile::new()).context(CANNOT_WRITE)?;
            scratch.write_all(&content).context(CANNOT_WRITE)?;
            check_and_keep(scratch, Some(expected), keep_open, cache)
        };
        Ok(blocking(unpack).await?.1)
    }

    /// Returns the cell for a wheel, and marks it as the most recently used.
    fn cell(&self, sha256: &str) -> WheelCell {
        let mut open = self.open.lock();
        let known = open.iter().rposition(|(hash, _)| hash == sha256).and_then(|index| open.remove(index));
        let (hash, cell) = known.unwrap_or_else(|| (sha256.into(), WheelCell::default()));
        open.push_back((hash, cell.clone()));
        if open.len() > MAX_OPEN_WHEELS {
            open.pop_front();
        }
        cell
    }

    /// Returns a wheel's hash and the wheel, downloading it unless it is cached. If the index states no hash, the hash
    /// of the first download is remembered.
    pub async fn obtain(
        &self,
        name: &str,
        from: &WheelLocation,
        sha256: Option<&str>,
        downloads: &Downloads,
    ) -> Result<(String, Arc<Wheel>), DownloadError> {
        let hash_entry = match from {
            WheelLocation::Web(url) => format!("hashes/{}", key(url.as_str())),
            WheelLocation::Local(_) => String::new(),
        };
        let known = match sha256 {
            Some(sha256) => Some(sha256.to_ascii_lowercase()),
            None => self.cache.read_async(&hash_entry).await.and_then(|text| String::from_utf8(text).ok()),
        };
        let keep_open = KeepOpen::OnlyIfUncached;
        let (sha256, wheel) = match known {
            None => {
                let (sha256, wheel) = self.download(name, from, None, keep_open, downloads).await?;
                let _ = self.cell(&sha256).set(wheel.clone());
                self.cache.write_async(&hash_entry, sha256.clone()).await;
                (sha256, wheel)
            }
            Some(sha256) if sha256.len() != 64 || hex::decode(&sha256).is_err() => {
                return Err(anyhow::anyhow!("the index gives a malformed SHA-256 for {name}").into());
            }
            Some(sha256) => {
                let fill = || self.load_or_download(name, from, &sha256, keep_open, downloads);
                let wheel = self.cell(&sha256).get_or_try_init(fill).await?.clone();
                (sha256, wheel)
            }
        };
        self.sources.lock().insert(sha256.clone(), (name.into(), from.clone()));
        Ok((sha256, wheel))
    }

    async fn load_or_download(
        &self,
        name: &str,
        from: &WheelLocation,
        sha256: &str,
        keep_open: KeepOpen,
        downloads: &Downloads,
    ) -> Result<Arc<Wheel>, DownloadError> {
        match self.load(sha256, keep_open).await {
            Ok(wheel) => Ok(wheel),
            Err(_) => Ok(self.download(name, from, Some(sha256.into()), keep_open, downloads).await?.1),
        }
    }

    /// Opens a wheel from the cache, and checks its hash.
    async fn load(&self, sha256: &str, keep_open: KeepOpen) -> anyhow::Result<Arc<Wheel>> {
        let (cache, sha256) = (self.cache.clone(), sha256.to_owned());
        blocking(move || {
            let file = cache.open(&entry(&sha256))?;
            ensure!(sha256_of(&file)? == sha256, "the cached copy is damaged");
            let wheel = Wheel::open(io::BufReader::new(file))?;
            Ok(Arc::new(if keep_open == KeepOpen::Always { wheel } else { wheel.close(cache, entry(&sha256)) }))
        })
        .await
    }

    async fn download(
        &self,
        name: &str,
        from: &WheelLocation,
        expected: Option<String>,
        keep_open: KeepOpen,
        downloads: &Downloads,
    ) -> Result<(String, Arc<Wheel>), DownloadError> {
        let cache = self.cache.clone();
        let stored = async {
            let scratch = retrying(|| self.copy_to_scratch(name, from, downloads)).await?;
            Ok(blocking(move || check_and_keep(scratch, expected, keep_open, cache)).await?)
        };
        stored.await.map_err(|failure| match failure {
            DownloadError::Fatal(error) => error.context(format!("{name} was not installed")).into(),
            other => other,
        })
    }

    /// Copies a wheel from its source to a temporary file, without checking it.
    async fn copy_to_scratch(
        &self,
        name: &str,
        from: &WheelLocation,
        downloads: &Downloads,
    ) -> Result<NamedTempFile, DownloadError> {
        let cache = self.cache.clone();
        let new_scratch = move || {
            let scratch = cache.scratch().or_else(|_| NamedTempFile::new())?;
            io::Result::Ok((tokio::fs::File::from_std(scratch.reopen()?), scratch))
        };
        match from {
            WheelLocation::Web(url) => {
                let response = self.downloader.get(url, "*/*").await?;
                let (mut file, scratch) = blocking(new_scratch).await.context(CANNOT_WRITE)?;
                write_body(response, name, &mut file, downloads).await?;
                Ok(scratch)
            }
            WheelLocation::Local(path) => {
                let missing = |_| DownloadError::Missing("the package folder does not have it".into());
                let mut local = tokio::fs::File::open(path).await.map_err(missing)?;
                let (mut file, scratch) = blocking(new_scratch).await.context(CANNOT_WRITE)?;
                tokio::io::copy(&mut local, &mut file).await.context(CANNOT_WRITE)?;
                Ok(scratch)
            }
        }
    }
}
