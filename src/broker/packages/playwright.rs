//! Provides Playwright's wheel for this host, from which src/broker/browser unpacks the driver. Guests import the
//! pure-Python client in the same wheel. catalogue.rs pins the wheel as if it were in Pyodide's lock file.

use std::sync::Arc;

use anyhow::Context;

use super::catalogue::{self, PLAYWRIGHT};
use super::wheel::Wheel;
use super::{Downloads, Packages};
use crate::cache::Cache;

pub struct PlaywrightWheel {
    pub sha256: &'static str,
    pub wheel: Arc<Wheel>,
    /// Where to unpack the wheel's driver.
    pub cache: Cache,
}

impl Packages {
    /// Returns Playwright's wheel. Fails unless Playwright has been resolved.
    pub async fn playwright(&self, downloads: &Downloads) -> anyhow::Result<PlaywrightWheel> {
        let sha256 = &catalogue::locked(PLAYWRIGHT).context("Playwright has no driver for this system")?.sha256;
        // Reading a file fetches the wheel again if the cache has lost it.
        self.member(sha256, "playwright/__init__.py", downloads).await?;
        Ok(PlaywrightWheel {
            sha256,
            wheel: self.wheel(sha256, downloads).await?,
            cache: self.wheel_cache.cache.clone(),
        })
    }
}
