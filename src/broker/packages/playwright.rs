//! Playwright's wheel for this host. It counts as a package of the lock: guests import its
//! pure-Python client, and the server runs its driver (src/broker/browser).

use std::collections::HashMap;
use std::env::consts::{ARCH, OS};
use std::sync::Arc;

use anyhow::Context;
use serde::Deserialize;

use super::catalogue::{self, Locked};
use super::{Downloads, Packages, Wheel};
use crate::cache::Cache;

pub const PLAYWRIGHT: &str = "playwright";

/// None on a system for which Playwright has no wheel.
pub fn pinned() -> Option<(String, Locked)> {
    #[derive(Deserialize)]
    struct Pin {
        version: String,
        wheels: HashMap<String, File>,
    }
    #[derive(Deserialize)]
    struct File {
        file_name: String,
        sha256: String,
    }
    let Pin { version, mut wheels } = serde_json::from_str(include_str!("../../../pyodide-packages/playwright.json"))
        .expect("playwright.json is well formed");
    let File { file_name, sha256 } = wheels.remove(&format!("{OS}-{ARCH}"))?;
    // It needs no greenlet, as python/_sandbox/browser stands in for that.
    let (depends, imports) = (Vec::new(), vec![PLAYWRIGHT.into()]);
    Some((PLAYWRIGHT.into(), Locked { version, file_name, sha256, depends, install_dir: "site".into(), imports }))
}

pub struct PlaywrightWheel {
    pub sha256: &'static str,
    pub wheel: Arc<Wheel>,
    /// Where to unpack its driver.
    pub cache: Cache,
}

impl Packages {
    /// Fails unless Playwright has been resolved.
    pub async fn playwright(&self, downloads: &Downloads) -> anyhow::Result<PlaywrightWheel> {
        let sha256 = &catalogue::locked(PLAYWRIGHT).context("Playwright has no driver for this system")?.sha256;
        // Reading a file fetches the wheel again if the cache has lost it.
        self.member(sha256, "playwright/__init__.py", downloads).await?;
        Ok(PlaywrightWheel { sha256, wheel: self.wheel(sha256, downloads).await?, cache: self.store.cache.clone() })
    }
}
