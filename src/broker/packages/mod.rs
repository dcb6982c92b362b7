//! Packages. The server downloads, checks and caches them, so installing gives a session no network.

pub mod catalogue;
mod download;
mod optional;
mod playwright;
mod resolve;
mod store;
mod wheel;

use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use crate::assets::pyodide_file;
use crate::blocking::blocking;
use crate::cache::Cache;
use crate::config::PackageConfig;
use crate::wire::Choice;
pub use download::Downloads;
use download::{Downloader, Failure};
pub use playwright::{PLAYWRIGHT, PlaywrightWheel};
pub use store::SavedWheel;
use store::{Location, Store};
use wheel::Wheel;

/// It is embedded, as it is needed to find anything in the index.
const MICROPIP: &str = "micropip";
const MICROPIP_FILE: &str = "micropip.whl";
static MICROPIP_SHA256: LazyLock<String> = LazyLock::new(|| hex::encode(Sha256::digest(pyodide_file(MICROPIP_FILE))));
/// Likewise. Only the resolver installs this copy, so this name can stand for its hash.
const RESOLVELIB: &str = "resolvelib";

/// The modules without a file that cells commonly import.
const BUILT_IN: &[&str] = &[
    "array",
    "atexit",
    "binascii",
    "builtins",
    "cmath",
    "errno",
    "gc",
    "itertools",
    "math",
    "mmap",
    "select",
    "sys",
    "time",
    "unicodedata",
    "zlib",
];

pub struct Packages {
    store: Store,
    /// Where the lock's wheels are.
    source: Location,
    /// None for micropip's own. An unusable `PIP_INDEX_URL` may be meant for pip, so it fails only when needed.
    index: Result<Option<Url>, String>,
    standard_library: LazyLock<Arc<Wheel>>,
    micropip: LazyLock<Arc<Wheel>>,
    resolvelib: LazyLock<Arc<Wheel>>,
}

impl Packages {
    pub fn new(config: &PackageConfig, cache: Cache) -> anyhow::Result<Self> {
        let mut downloader = Downloader::new(config.offline);
        let base = &config.base_url;
        let source = if base.starts_with("http://") || base.starts_with("https://") {
            Location::Web(downloader.register(base).context("--package-base-url")?)
        } else {
            let folder =
                Url::parse(base).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| base.clone().into());
            ensure!(folder.is_dir(), "--package-base-url {base}: give an http or https URL, or a folder that exists");
            Location::Local(folder)
        };
        let index = match &config.index_url {
            Some(url) => Ok(Some(downloader.register(url).context("--index-url")?)),
            None => config
                .pip_index_url
                .as_ref()
                .map(|url| downloader.register(url))
                .transpose()
                .map_err(|error| format!("PIP_INDEX_URL: {error}")),
        };
        Ok(Self {
            store: Store::new(cache, downloader),
            source,
            index,
            standard_library: LazyLock::new(|| Wheel::embedded("python_stdlib.zip").into()),
            micropip: LazyLock::new(|| Wheel::embedded(MICROPIP_FILE).into()),
            resolvelib: LazyLock::new(|| Wheel::embedded("resolvelib.whl").into()),
        })
    }

    /// The index for the resolver to ask. None for micropip's own.
    pub fn index_url(&self) -> anyhow::Result<Option<String>> {
        let url = self.index.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        Ok(url.as_ref().map(|url| url.as_str().trim_end_matches('/').into()))
    }

    /// The source of a module of the standard library.
    pub async fn standard_module(&self, path: String) -> anyhow::Result<Vec<u8>> {
        let library = self.standard_library.clone();
        blocking(move || library.read(&path)).await
    }

    /// Whether a top-level module is surely the standard library's.
    pub fn is_standard(&self, name: &str) -> bool {
        let has = |path: String| self.standard_library.has(&path);
        BUILT_IN.contains(&name) || has(format!("{name}.py")) || has(format!("{name}/__init__.py"))
    }

    /// Whether a wheel of that hash has been resolved.
    pub fn knows(&self, sha256: &str) -> bool {
        [&MICROPIP_SHA256, RESOLVELIB].contains(&sha256) || self.store.knows(sha256)
    }

    /// The whole file of a wheel that it knows, for a saved session.
    pub async fn file(&self, sha256: &str) -> anyhow::Result<Bytes> {
        if sha256 == *MICROPIP_SHA256 {
            return Ok(pyodide_file(MICROPIP_FILE).into());
        }
        self.store.file(sha256).await
    }

    /// Makes known a wheel of a session that is resumed. `saved` is called if the cache lacks it.
    pub fn adopt(&self, sha256: &str, saved: SavedWheel) {
        self.store.adopt(sha256, saved);
    }

    async fn wheel(&self, sha256: &str, downloads: &Downloads) -> anyhow::Result<Arc<Wheel>> {
        match sha256 {
            _ if sha256 == *MICROPIP_SHA256 => Ok(self.micropip.clone()),
            RESOLVELIB => Ok(self.resolvelib.clone()),
            _ => self.store.get(sha256, downloads).await,
        }
    }

    /// A file of a wheel. If the cache's copy has been damaged or pruned since it was checked, the wheel is fetched again.
    pub async fn member(&self, sha256: &str, path: &str, downloads: &Downloads) -> anyhow::Result<Vec<u8>> {
        let read = |wheel: Arc<Wheel>| {
            let path = path.to_owned();
            blocking(move || wheel.read(&path))
        };
        let wheel = self.wheel(sha256, downloads).await?;
        match read(wheel.clone()).await {
            Err(_) if wheel.has(path) => read(self.store.replace(sha256, &wheel, downloads).await?).await,
            outcome => outcome,
        }
    }

    /// What a guest needs to install a wheel.
    pub async fn describe(&self, choice: &Choice, downloads: &Downloads) -> anyhow::Result<Value> {
        let Choice { name, version, sha256 } = choice;
        let is_library = catalogue::locked(name).is_some_and(|package| package.install_dir == "dynlib");
        let files = json!(self.wheel(sha256, downloads).await?.files().collect::<Vec<_>>());
        Ok(json!({"name": name, "version": version, "wheel": sha256, "library": is_library, "files": files}))
    }

    fn locate(&self, package: &catalogue::Locked) -> anyhow::Result<Location> {
        Ok(match &self.source {
            Location::Web(base) => Location::Web(base.join(&package.file_name)?),
            Location::Local(folder) => Location::Local(folder.join(&package.file_name)),
        })
    }

    async fn obtain_locked(
        &self,
        package: &catalogue::Locked,
        downloads: &Downloads,
    ) -> Result<(String, Arc<Wheel>), Failure> {
        self.store.obtain(&package.file_name, &self.locate(package)?, Some(&package.sha256), downloads).await
    }

    /// Says where the lock's wheels come from, if they can be had there.
    pub async fn check_source(&self) -> anyhow::Result<String> {
        match (&self.source, self.locate(catalogue::locked("numpy").context("the lock has no numpy")?)?) {
            (Location::Web(_), _) if self.store.downloader.offline => Ok("from the cache alone (--offline)".into()),
            (Location::Web(base), Location::Web(url)) => {
                Ok(self.store.downloader.get(&url, "*/*").await.map(|_| format!("from {base}"))?)
            }
            (_, Location::Local(path)) if path.is_file() => Ok(format!("from {}", path.with_file_name("").display())),
            _ => anyhow::bail!("the package folder lacks numpy's wheel"),
        }
    }
}
