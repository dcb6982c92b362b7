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

pub use chromium::HOW_TO_GET_CHROMIUM;
pub use connection::Connection;
use tokio::sync::{OnceCell, Semaphore};

use super::packages::PLAYWRIGHT;
use super::{Broker, Downloads, Refusal, Secrets, blocking};
use crate::cli::SandboxOptions;
use crate::wire::Wanted;

/// How long a start waits for another browser to end, when no more may run.
const QUEUE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Browsers {
    enabled: bool,
    chromium: Option<PathBuf>,
    limits: Limits,
    /// One for each Chromium, and for each driver that has none.
    slots: Arc<Semaphore>,
    /// Where the driver is unpacked.
    driver: OnceCell<PathBuf>,
}

#[derive(Clone, Copy)]
struct Limits {
    browsers: usize,
    pages: usize,
    idle: Duration,
    /// How much longer than `idle` an unanswered call keeps the browser running.
    longest_call: Duration,
    disk_mib: u32,
}

impl Limits {
    fn no_free_slot(&self) -> String {
        format!(
            "this server runs at most {} browser(s) at once (--max-browsers); close one and stop its Playwright, \
             reset the session that holds it, or try again later",
            self.browsers
        )
    }
}

impl Browsers {
    pub fn load(options: &SandboxOptions, secrets: &mut Secrets) -> anyhow::Result<Self> {
        let reach = &options.reach;
        let chromium = match chromium::find(reach.browser_path.as_deref()) {
            Err(_) if !reach.browser => None,
            found => found?,
        };
        if reach.browser {
            secrets.add("the browser", true, chromium.as_deref());
            secrets.add("the browsers' profiles", false, Some(&std::env::temp_dir().join(folder::PREFIX)));
        }
        let limits = Limits {
            browsers: reach.max_browsers.into(),
            pages: reach.max_pages.into(),
            idle: Duration::from_secs(reach.browser_idle.into()),
            longest_call: options.max_timeout(),
            disk_mib: reach.max_download,
        };
        let slots = Semaphore::new(limits.browsers).into();
        Ok(Self { enabled: reach.browser, chromium, limits, slots, driver: OnceCell::new() })
    }

    pub fn chromium(&self) -> Option<&Path> {
        self.chromium.as_deref()
    }

    /// For a tool's description: a sentence, or nothing.
    pub fn summary(&self) -> &'static str {
        match self.enabled {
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
        self.enabled.then_some(()).ok_or_else(off)
    }
}

impl Broker {
    /// Fetches and unpacks the driver, unless that is done.
    pub async fn prepare_browser(self: &Arc<Self>, downloads: &Downloads) -> Result<&Path, Refusal> {
        self.browsers.check_enabled()?;
        let prepare = async || {
            let wanted = Wanted { requirements: vec![PLAYWRIGHT.into()], ..Wanted::default() };
            self.resolve(wanted, downloads).await?;
            let broker = self.clone();
            blocking(move || unpack::driver(&broker.packages)).await
        };
        Ok(self.browsers.driver.get_or_try_init(prepare).await?)
    }

    pub async fn start_browser(self: Arc<Self>, downloads: Downloads) -> Result<Connection, Refusal> {
        let driver = self.prepare_browser(&downloads).await?;
        let Browsers { chromium, limits, slots, .. } = &self.browsers;
        let missing = || Refusal::new("ENOENT", format!("the server found no Chromium. {HOW_TO_GET_CHROMIUM}"));
        let chromium = chromium.as_deref().ok_or_else(missing)?;
        let slot = tokio::time::timeout(QUEUE_PATIENCE, slots.clone().acquire_owned()).await;
        let slot = slot.ok().and_then(Result::ok).ok_or_else(|| Refusal::new("EBUSY", limits.no_free_slot()))?;
        Ok(Connection::open(self.clone(), driver, chromium, slot).await?)
    }
}
