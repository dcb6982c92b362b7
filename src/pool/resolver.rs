//! Chooses releases from the index. A clean worker runs resolvelib (python/_sandbox/packages/resolver.py), and
//! the broker does its downloads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Installer;
use crate::broker::Downloads;
use crate::wire::{Resolution, Role, Task, Wanted};

/// How long an answer of the index is taken to be current.
const FRESH: Duration = Duration::from_secs(600);
const MOST_REMEMBERED: usize = 256;
const MOST_AT_ONCE: usize = 4;

pub struct Resolver {
    turns: Semaphore,
    /// By the JSON of what was wanted.
    remembered: Mutex<HashMap<String, (Instant, Resolution)>>,
}

impl Default for Resolver {
    fn default() -> Self {
        Self { turns: Semaphore::new(MOST_AT_ONCE), remembered: Mutex::default() }
    }
}

impl Resolver {
    pub async fn resolve(
        &self,
        installer: &Arc<Installer>,
        wanted: Wanted,
        downloads: &Downloads,
    ) -> anyhow::Result<Resolution> {
        let question = serde_json::to_string(&wanted)?;
        let _turn = self.turns.acquire().await?;
        if let Some((_, resolution)) = self.remembered.lock().get(&question).filter(|(when, _)| when.elapsed() < FRESH)
        {
            return Ok(resolution.clone());
        }
        let task = Task::Resolve { wanted, index_url: installer.broker.packages.index_url()? };
        let mut worker = installer.worker(Role::Resolver).await?;
        worker.report_downloads_to(downloads.clone());
        let resolution: Resolution = serde_json::from_slice(&worker.perform(task, Bytes::new()).await?)?;

        let mut remembered = self.remembered.lock();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(question, (Instant::now(), resolution.clone()));
        Ok(resolution)
    }
}
