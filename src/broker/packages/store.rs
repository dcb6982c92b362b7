//! Wheels by SHA-256: open, in the cache, or still to be downloaded.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;
use url::Url;

use super::download::{Downloader, Downloads, Failure, retrying, save};
use super::wheel::Wheel;
use crate::broker::blocking;
use crate::cache::{Cache, key};

const CANNOT_WRITE: &str = "cannot write to the cache";

#[derive(Clone)]
pub enum Location {
    Web(Url),
    Local(PathBuf),
}

pub struct Store {
    pub cache: Cache,
    pub downloader: Downloader,
    wheels: Mutex<HashMap<String, Arc<OnceCell<Opened>>>>,
}

/// A wheel, and where to get it again.
#[derive(Clone)]
struct Opened {
    wheel: Arc<Wheel>,
    name: String,
    from: Location,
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

impl Store {
    pub fn new(cache: Cache, downloader: Downloader) -> Self {
        Self { cache, downloader, wheels: Mutex::default() }
    }

    /// A wheel that [`Self::obtain`] has returned before.
    pub fn opened(&self, sha256: &str) -> Option<Arc<Wheel>> {
        self.wheels.lock().get(sha256)?.get().map(|opened| opened.wheel.clone())
    }

    /// Gets a wheel again whose file no longer reads as it did when its hash was checked.
    pub async fn replace(
        &self,
        sha256: &str,
        damaged: &Arc<Wheel>,
        downloads: &Downloads,
    ) -> anyhow::Result<Arc<Wheel>> {
        let Opened { wheel, name, from } = self.slot(sha256).get().cloned().context("no such wheel")?;
        if !Arc::ptr_eq(&wheel, damaged) {
            return Ok(wheel);
        }
        let fresh = self.load_or_download(&name, &from, sha256, downloads).await?;
        self.wheels.lock().insert(sha256.into(), Arc::new(fresh.clone().into()));
        Ok(fresh.wheel)
    }

    fn slot(&self, sha256: &str) -> Arc<OnceCell<Opened>> {
        self.wheels.lock().entry(sha256.into()).or_default().clone()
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
        let remembered = || String::from_utf8(self.cache.read(&memo)?).ok();
        let Some(sha256) = sha256.map(str::to_ascii_lowercase).or_else(remembered) else {
            let (sha256, wheel) = self.download(name, from, None, downloads).await?;
            let _ = self.slot(&sha256).set(Opened { wheel: wheel.clone(), name: name.into(), from: from.clone() });
            let _ = self.cache.write(&memo, sha256.as_bytes());
            return Ok((sha256, wheel));
        };
        if sha256.len() != 64 || hex::decode(&sha256).is_err() {
            return Err(anyhow::anyhow!("the index gives a malformed SHA-256 for {name}").into());
        }
        let fill = || self.load_or_download(name, from, &sha256, downloads);
        let wheel = self.slot(&sha256).get_or_try_init(fill).await?.wheel.clone();
        Ok((sha256, wheel))
    }

    async fn load_or_download(
        &self,
        name: &str,
        from: &Location,
        sha256: &str,
        downloads: &Downloads,
    ) -> Result<Opened, Failure> {
        let wheel = match self.load(sha256).await {
            Ok(wheel) => wheel,
            Err(_) => self.download(name, from, Some(sha256.into()), downloads).await?.1,
        };
        Ok(Opened { wheel, name: name.into(), from: from.clone() })
    }

    async fn load(&self, sha256: &str) -> anyhow::Result<Arc<Wheel>> {
        let (path, sha256) = (self.cache.dir()?.join("wheels").join(sha256), sha256.to_owned());
        blocking(move || {
            let file = File::open(path)?;
            ensure!(sha256_of(&file)? == sha256, "the cached copy is damaged");
            Ok(Wheel::open(io::BufReader::new(file))?.into())
        })
        .await
    }

    async fn download(
        &self,
        name: &str,
        from: &Location,
        expected: Option<String>,
        downloads: &Downloads,
    ) -> Result<(String, Arc<Wheel>), Failure> {
        let cache = self.cache.clone();
        let stored = async {
            let scratch = retrying(|| self.copy_to_scratch(name, from, downloads)).await?;
            let check_and_keep = move || {
                let sha256 = sha256_of(scratch.as_file())?;
                if let Some(expected) = expected {
                    ensure!(sha256 == expected, "its SHA-256 is {sha256}, and should be {expected}");
                }
                let wheel = Wheel::open(io::BufReader::new(scratch.reopen()?))?;
                // If the cache cannot keep it, the open file serves until the server ends.
                let _ = cache.keep(scratch, &format!("wheels/{sha256}"));
                Ok((sha256, Arc::new(wheel)))
            };
            Ok(blocking(check_and_keep).await?)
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
        let new_scratch = || {
            let scratch = self.cache.scratch().or_else(|_| NamedTempFile::new())?;
            io::Result::Ok((tokio::fs::File::from_std(scratch.reopen()?), scratch))
        };
        match from {
            Location::Web(url) => {
                let response = self.downloader.get(url, "*/*").await?;
                let (mut file, scratch) = new_scratch().context(CANNOT_WRITE)?;
                save(response, name, &mut file, downloads).await?;
                Ok(scratch)
            }
            Location::Local(path) => {
                let missing = |_| Failure::Missing("the package folder does not have it".into());
                let mut local = tokio::fs::File::open(path).await.map_err(missing)?;
                let (mut file, scratch) = new_scratch().context(CANNOT_WRITE)?;
                tokio::io::copy(&mut local, &mut file).await.context(CANNOT_WRITE)?;
                Ok(scratch)
            }
        }
    }
}
