//! Playwright for guests. Playwright's Python client runs in the guest (python/_sandbox/browser). For each of the
//! client's connections, the broker starts a driver (Playwright's Node.js process) and a Chromium on the host.
//!
//! ```text
//! guest <-> message filter <-> driver <-> Chromium
//!                                '-----------'--> SOCKS proxy --> the network policy
//! ```
//!
//! The driver can run programs and touch files, so the filter passes it only what protocol.toml lists.

mod chromium;
mod connection;
mod driver;
mod folder;
mod message_filter;
mod objects;
mod rules;
mod socks;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};

use super::network::Network;
use super::packages::{PLAYWRIGHT, PlaywrightWheel};
use super::refusal::Refusal;
use crate::blocking::blocking;
use crate::config::BrowserConfig;
use crate::wire::PackageRequest;
pub use chromium::HOW_TO_GET_CHROMIUM;
pub use connection::BrowserConnection;
use message_filter::too_many_browsers;

/// How long a start waits for another browser to end, when no more may run.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// The browser settings and limits that all sessions share.
pub struct Browsers {
    config: Arc<BrowserConfig>,
    chromium: Option<PathBuf>,
    /// One permit is taken for each Chromium, and for each driver that has no Chromium.
    permits: Arc<Semaphore>,
    /// Locked while the driver's files are checked or unpacked.
    driver: Mutex<Option<unpack::UnpackedDriver>>,
}

impl Browsers {
    pub fn new(config: BrowserConfig) -> anyhow::Result<Self> {
        let chromium = match chromium::find(&config) {
            Err(_) if !config.enabled => None,
            found => found?,
        };
        let permits = Semaphore::new(config.max_browsers).into();
        Ok(Self { config: config.into(), chromium, permits, driver: Mutex::default() })
    }

    /// Returns a path beside the drivers' private folders, so any folder that contains this path contains those too.
    pub fn profiles(&self) -> PathBuf {
        self.config.temp_dir.join(folder::PREFIX)
    }

    pub fn chromium(&self) -> Option<&Path> {
        self.chromium.as_deref()
    }

    /// Returns a sentence for a tool's description, or nothing if the browser is off.
    pub fn summary(&self) -> &'static str {
        match self.config.enabled {
            true => " Playwright (sync and async) drives a headless Chromium; display(page.screenshot()) shows a page.",
            false => "",
        }
    }

    /// Refuses an import of Playwright if the browser is off, to spare the download of a package that cannot be used.
    pub fn check_imports(&self, wanted: &PackageRequest) -> Result<(), Refusal> {
        if wanted.imports.iter().any(|module| module == PLAYWRIGHT) { self.check_enabled() } else { Ok(()) }
    }

    fn check_enabled(&self) -> Result<(), Refusal> {
        let off = || Refusal::new("EPERM", "the browser is off; start the server with --browser to use Playwright");
        self.config.enabled.then_some(()).ok_or_else(off)
    }

    /// Unpacks the driver from the wheel that `obtain` yields. If the cache still has the driver, `obtain` is not run.
    pub async fn prepare(&self, obtain: impl Future<Output = anyhow::Result<PlaywrightWheel>>) -> Result<(), Refusal> {
        self.check_enabled()?;
        let mut driver = self.driver.lock().await;
        let known = driver.clone();
        if !blocking(move || anyhow::Ok(known.is_some_and(|known| known.is_complete()))).await? {
            let wheel = obtain.await?;
            *driver = Some(blocking(move || unpack::driver(wheel)).await?);
        }
        Ok(())
    }

    /// Starts a driver for a guest. [`Self::prepare`] must be called first.
    pub(super) async fn start(&self, network: Arc<Network>) -> Result<BrowserConnection, Refusal> {
        let driver = self.driver.lock().await.as_ref().map(|driver| driver.folder.clone());
        let driver = driver.ok_or(Refusal::new("ENOENT", "Playwright's driver is not unpacked"))?;
        let missing = || Refusal::new("ENOENT", format!("the server found no Chromium. {HOW_TO_GET_CHROMIUM}"));
        let chromium = self.chromium.as_deref().ok_or_else(missing)?;
        let permit = tokio::time::timeout(QUEUE_TIMEOUT, self.permits.clone().acquire_owned()).await;
        let permit =
            permit.ok().and_then(Result::ok).ok_or_else(|| Refusal::new("EBUSY", too_many_browsers(&self.config)))?;
        Ok(BrowserConnection::open(self.config.clone(), network, &driver, chromium, permit).await?)
    }
}
