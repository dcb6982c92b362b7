//! Playwright for guests. Its Python client runs in the guest (python/_sandbox/browser), and each
//! connection gets a driver and a Chromium of its own on the host.
//!
//! ```text
//! guest <-> gate <-> driver (Node.js) <-> Chromium
//!                       '--------------------'--> socks --> the network policy
//! ```
//!
//! The driver can run programs and touch files, so the gate passes it only what protocol.toml lists.

mod chromium;
mod connection;
mod driver;
mod folder;
mod gate;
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
use crate::wire::Wanted;
pub use chromium::HOW_TO_GET_CHROMIUM;
pub use connection::Connection;

/// How long a start waits for another browser to end, when no more may run.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Browsers {
    config: Arc<BrowserConfig>,
    chromium: Option<PathBuf>,
    /// One for each Chromium, and for each driver that has none.
    slots: Arc<Semaphore>,
    /// It is locked while the driver is checked or unpacked.
    driver: Mutex<Option<unpack::Unpacked>>,
}

fn no_free_slot(config: &BrowserConfig) -> String {
    format!(
        "this server runs at most {} browser(s) at once (--max-browsers); close one and stop its Playwright, \
         reset the session that holds it, or try again later",
        config.max_browsers
    )
}

impl Browsers {
    pub fn new(config: BrowserConfig) -> anyhow::Result<Self> {
        let chromium = match chromium::find(&config) {
            Err(_) if !config.enabled => None,
            found => found?,
        };
        let slots = Semaphore::new(config.max_browsers).into();
        Ok(Self { config: config.into(), chromium, slots, driver: Mutex::default() })
    }

    /// A path beside the browsers' private folders: a folder that holds it holds them.
    pub fn profiles(&self) -> PathBuf {
        self.config.temp_dir.join(folder::PREFIX)
    }

    pub fn chromium(&self) -> Option<&Path> {
        self.chromium.as_deref()
    }

    /// For a tool's description: a sentence, or nothing.
    pub fn summary(&self) -> &'static str {
        match self.config.enabled {
            true => " Playwright (sync and async) drives a headless Chromium; display(page.screenshot()) shows a page.",
            false => "",
        }
    }

    /// Spares an import the download of a package that could not be used.
    pub fn check_imports(&self, wanted: &Wanted) -> Result<(), Refusal> {
        if wanted.imports.iter().any(|module| module == PLAYWRIGHT) { self.check_enabled() } else { Ok(()) }
    }

    fn check_enabled(&self) -> Result<(), Refusal> {
        let off = || Refusal::new("EPERM", "the browser is off; start the server with --browser to use Playwright");
        self.config.enabled.then_some(()).ok_or_else(off)
    }

    /// Unpacks the driver from the wheel that `obtain` yields. If the cache still has it, `obtain` is not run.
    pub async fn prepare(&self, obtain: impl Future<Output = anyhow::Result<PlaywrightWheel>>) -> Result<(), Refusal> {
        self.check_enabled()?;
        let mut driver = self.driver.lock().await;
        let known = driver.clone();
        if !blocking(move || anyhow::Ok(known.is_some_and(|known| known.is_whole()))).await? {
            let wheel = obtain.await?;
            *driver = Some(blocking(move || unpack::driver(wheel)).await?);
        }
        Ok(())
    }

    /// [`Self::prepare`] must come first.
    pub(super) async fn start(&self, network: Arc<Network>) -> Result<Connection, Refusal> {
        let driver = self.driver.lock().await.as_ref().map(|driver| driver.folder.clone());
        let driver = driver.ok_or(Refusal::new("ENOENT", "Playwright's driver is not unpacked"))?;
        let missing = || Refusal::new("ENOENT", format!("the server found no Chromium. {HOW_TO_GET_CHROMIUM}"));
        let chromium = self.chromium.as_deref().ok_or_else(missing)?;
        let slot = tokio::time::timeout(QUEUE_TIMEOUT, self.slots.clone().acquire_owned()).await;
        let slot = slot.ok().and_then(Result::ok).ok_or_else(|| Refusal::new("EBUSY", no_free_slot(&self.config)))?;
        Ok(Connection::open(self.config.clone(), network, &driver, chromium, slot).await?)
    }
}
