//! Wheels by SHA-256: open, in the cache, or still to be downloaded.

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

use super::download::{Downloader, Downloads, Failure, retrying, save};
use super::wheel::Wheel;
use crate::blocking::blocking;
use crate::cache::{Cache, key};

/// How many wheels have their lists of files in memory. Any other is read from the cache again when it is needed.
const MAX_OPEN: usize = 128;
const CANNOT_WRITE: &str = "cannot write to the cache";

#[derive(Clone)]
pub enum Location {
    Web(Url),
    Local(PathBuf),
}

/// Gets a wheel's file from where sessions are saved.
pub type SavedWheel = Arc<dyn Fn() -> BoxFuture<'static, anyhow::Result<Bytes>> + Send + Sync>;

pub struct Store {
    pub cache: Cache,
    pub downloader: Downloader,
    /// By hash, each wheel that [`Self::obtain`] has returned: its name, and where to get it again.
    sources: Mutex<HashMap<String, (String, Location)>>,
    /// By hash, the wheels of the sessions that were resumed. Their first source may have gone.
    saved: Mutex<HashMap<String, SavedWheel>>,
    /// The one that was used last is at the back.
    open: Mutex<VecDeque<(String, Slot)>>,
}

type Slot = Arc<OnceCell<Arc<Wheel>>>;

/// Whether a wheel keeps its file open. That makes it safe from pruning.
#[derive(Clone, Copy, PartialEq)]
enum Hold {
    OnlyIfUncached,
    Always,
}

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

fn read_if_sound(mut file: File, sha256: &str) -> anyhow::Result<Bytes> {
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    ensure!(hex::encode(Sha256::digest(&content)) == sha256, "a wheel does not match its hash");
    Ok(content.into())
}

/// Opens the wheel in `scratch`, and moves it into the cache if it can. Also returns its hash. Blocks.
fn check_and_keep(
    scratch: NamedTempFile,
    expected: Option<String>,
    hold: Hold,
    cache: Cache,
) -> anyhow::Result<(String, Arc<Wheel>)> {
    let sha256 = sha256_of(scratch.as_file())?;
    if let Some(expected) = expected {
        ensure!(sha256 == expected, "its SHA-256 is {sha256}, and should be {expected}");
    }
    let wheel = Wheel::open(io::BufReader::new(scratch.reopen()?))?;
    let is_cached = cache.keep(scratch, &entry(&sha256)).is_ok();
    let closes = is_cached && hold == Hold::OnlyIfUncached;
    let wheel = if closes { wheel.close(cache, entry(&sha256)) } else { wheel };
    Ok((sha256, Arc::new(wheel)))
}

impl Store {
    pub fn new(cache: Cache, downloader: Downloader) -> Self {
        Self { cache, downloader, sources: Mutex::default(), saved: Mutex::default(), open: Mutex::default() }
    }

    pub fn knows(&self, sha256: &str) -> bool {
        self.sources.lock().contains_key(sha256) || self.saved.lock().contains_key(sha256)
    }

    pub fn adopt(&self, sha256: &str, saved: SavedWheel) {
        self.saved.lock().insert(sha256.into(), saved);
    }

    /// The whole file of a wheel that it knows.
    pub async fn file(&self, sha256: &str) -> anyhow::Result<Bytes> {
        let (cache, wanted) = (self.cache.clone(), sha256.to_owned());
        let from_cache = move || read_if_sound(cache.open(&entry(&wanted))?, &wanted);
        let (saved, source) = (self.saved.lock().get(sha256).cloned(), self.sources.lock().get(sha256).cloned());
        match (blocking(from_cache).await, source, saved) {
            (Ok(content), _, _) => Ok(content),
            (Err(_), Some((name, from)), _) => {
                let scratch = self.copy_to_scratch(&name, &from, &Downloads::default()).await?;
                let wanted = sha256.to_owned();
                blocking(move || read_if_sound(scratch.reopen()?, &wanted)).await
            }
            (Err(_), None, Some(saved)) => saved().await,
            (Err(error), None, None) => Err(error),
        }
    }

    /// A wheel that [`Self::obtain`] has returned before.
    pub async fn get(&self, sha256: &str, downloads: &Downloads) -> anyhow::Result<Arc<Wheel>> {
        self.reopen(sha256, Hold::OnlyIfUncached, downloads).await
    }

    /// Gets a wheel again whose file is gone, or no longer reads as it did when its hash was checked.
    pub async fn replace(
        &self,
        sha256: &str,
        damaged: &Arc<Wheel>,
        downloads: &Downloads,
    ) -> anyhow::Result<Arc<Wheel>> {
        self.open.lock().retain(|(_, slot)| !slot.get().is_some_and(|wheel| Arc::ptr_eq(wheel, damaged)));
        // If the cache is too small for it, it must not be downloaded again for each of its files.
        self.reopen(sha256, Hold::Always, downloads).await
    }

    async fn reopen(&self, sha256: &str, hold: Hold, downloads: &Downloads) -> anyhow::Result<Arc<Wheel>> {
        let (saved, source) = (self.saved.lock().get(sha256).cloned(), self.sources.lock().get(sha256).cloned());
        ensure!(saved.is_some() || source.is_some(), "no such wheel");
        let fill = || async {
            let mut wheel = self.load(sha256, hold).await;
            if let (Err(_), Some(saved)) = (&wheel, saved) {
                wheel = self.unpack_saved(saved, sha256, hold).await;
            }
            match (wheel, source) {
                (Err(_), Some((name, from))) => {
                    Ok(self.download(&name, &from, Some(sha256.into()), hold, downloads).await?.1)
                }
                (wheel, _) => wheel,
            }
        };
        Ok(self.slot(sha256).get_or_try_init(fill).await?.clone())
    }

    async fn unpack_saved(&self, saved: SavedWheel, sha256: &str, hold: Hold) -> anyhow::Result<Arc<Wheel>> {
        let (content, cache, expected) = (saved().await?, self.cache.clone(), sha256.to_owned());
        let unpack = move || {
            let mut scratch = cache.scratch().or_else(|_| NamedTempFile::new()).context(CANNOT_WRITE)?;
            scratch.write_all(&content).context(CANNOT_WRITE)?;
            check_and_keep(scratch, Some(expected), hold, cache)
        };
        Ok(blocking(unpack).await?.1)
    }

    fn slot(&self, sha256: &str) -> Slot {
        let mut open = self.open.lock();
        let known = open.iter().rposition(|(hash, _)| hash == sha256).and_then(|place| open.remove(place));
        let (hash, slot) = known.unwrap_or_else(|| (sha256.into(), Slot::default()));
        open.push_back((hash, slot.clone()));
        if open.len() > MAX_OPEN {
            open.pop_front();
        }
        slot
    }

    /// The wheel and its hash. Where the index states none, that of the first download is remembered.
    pub async fn obtain(
        &self,
        name: &str,
        from: &Location,
        sha256: Option<&str>,
        downloads: &Downloads,
    ) -> Result<(String, Arc<Wheel>), Failure> {
        let memo = match from {
            Location::Web(url) => format!("hashes/{}", key(url.as_str())),
            Location::Local(_) => String::new(),
        };
        let known = match sha256 {
            Some(sha256) => Some(sha256.to_ascii_lowercase()),
            None => self.cache.read_aside(&memo).await.and_then(|text| String::from_utf8(text).ok()),
        };
        let hold = Hold::OnlyIfUncached;
        let (sha256, wheel) = match known {
            None => {
                let (sha256, wheel) = self.download(name, from, None, hold, downloads).await?;
                let _ = self.slot(&sha256).set(wheel.clone());
                self.cache.write_aside(&memo, sha256.clone()).await;
                (sha256, wheel)
            }
            Some(sha256) if sha256.len() != 64 || hex::decode(&sha256).is_err() => {
                return Err(anyhow::anyhow!("the index gives a malformed SHA-256 for {name}").into());
            }
            Some(sha256) => {
                let fill = || self.load_or_download(name, from, &sha256, hold, downloads);
                let wheel = self.slot(&sha256).get_or_try_init(fill).await?.clone();
                (sha256, wheel)
            }
        };
        self.sources.lock().insert(sha256.clone(), (name.into(), from.clone()));
        Ok((sha256, wheel))
    }

    async fn load_or_download(
        &self,
        name: &str,
        from: &Location,
        sha256: &str,
        hold: Hold,
        downloads: &Downloads,
    ) -> Result<Arc<Wheel>, Failure> {
        match self.load(sha256, hold).await {
            Ok(wheel) => Ok(wheel),
            Err(_) => Ok(self.download(name, from, Some(sha256.into()), hold, downloads).await?.1),
        }
    }

    async fn load(&self, sha256: &str, hold: Hold) -> anyhow::Result<Arc<Wheel>> {
        let (cache, sha256) = (self.cache.clone(), sha256.to_owned());
        blocking(move || {
            let file = cache.open(&entry(&sha256))?;
            ensure!(sha256_of(&file)? == sha256, "the cached copy is damaged");
            let wheel = Wheel::open(io::BufReader::new(file))?;
            Ok(Arc::new(if hold == Hold::Always { wheel } else { wheel.close(cache, entry(&sha256)) }))
        })
        .await
    }

    async fn download(
        &self,
        name: &str,
        from: &Location,
        expected: Option<String>,
        hold: Hold,
        downloads: &Downloads,
    ) -> Result<(String, Arc<Wheel>), Failure> {
        let cache = self.cache.clone();
        let stored = async {
            let scratch = retrying(|| self.copy_to_scratch(name, from, downloads)).await?;
            Ok(blocking(move || check_and_keep(scratch, expected, hold, cache)).await?)
        };
        stored.await.map_err(|failure| match failure {
            Failure::Broken(error) => error.context(format!("{name} was not installed")).into(),
            other => other,
        })
    }

    async fn copy_to_scratch(
        &self,
        name: &str,
        from: &Location,
        downloads: &Downloads,
    ) -> Result<NamedTempFile, Failure> {
        let cache = self.cache.clone();
        let new_scratch = move || {
            let scratch = cache.scratch().or_else(|_| NamedTempFile::new())?;
            io::Result::Ok((tokio::fs::File::from_std(scratch.reopen()?), scratch))
        };
        match from {
            Location::Web(url) => {
                let response = self.downloader.get(url, "*/*").await?;
                let (mut file, scratch) = blocking(new_scratch).await.context(CANNOT_WRITE)?;
                save(response, name, &mut file, downloads).await?;
                Ok(scratch)
            }
            Location::Local(path) => {
                let missing = |_| Failure::Missing("the package folder does not have it".into());
                let mut local = tokio::fs::File::open(path).await.map_err(missing)?;
                let (mut file, scratch) = blocking(new_scratch).await.context(CANNOT_WRITE)?;
                tokio::io::copy(&mut local, &mut file).await.context(CANNOT_WRITE)?;
                Ok(scratch)
            }
        }
    }
}
