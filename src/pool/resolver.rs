//! Chooses releases from the index. A clean worker runs resolvelib (python/_sandbox/packages/resolver.py), and
//! the broker does its downloads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::Installer;
use super::consultation::Consultation;
use crate::assets::GUEST_FINGERPRINT;
use crate::broker::Downloads;
use crate::cache::{Cache, key};
use crate::wire::{Resolution, Role, Task, Wanted};

/// How long an answer of the index is taken to be current.
const FRESH: Duration = Duration::from_secs(600);
const MOST_REMEMBERED: usize = 256;
const MOST_AT_ONCE: usize = 4;

pub struct Resolver {
    cache: Cache,
    turns: Semaphore,
    /// By the JSON of what was wanted.
    remembered: Mutex<HashMap<String, (Instant, Resolution)>>,
}

/// A resolution in the cache, and what it rests on.
#[derive(Serialize, Deserialize)]
struct Kept {
    resolution: Resolution,
    consultations: Vec<Consultation>,
}

impl Resolver {
    pub fn new(cache: Cache) -> Self {
        Self { cache, turns: Semaphore::new(MOST_AT_ONCE), remembered: Mutex::default() }
    }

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
        let resolution = self.recall_or_work_out(installer, task, downloads).await?;

        let mut remembered = self.remembered.lock();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(question, (Instant::now(), resolution.clone()));
        Ok(resolution)
    }

    /// Asking the index the same questions again is far quicker than starting a worker to ask them.
    async fn recall_or_work_out(
        &self,
        installer: &Arc<Installer>,
        task: Task,
        downloads: &Downloads,
    ) -> anyhow::Result<Resolution> {
        let entry = format!("resolutions-{GUEST_FINGERPRINT}/{}", key(serde_json::to_string(&task)?));
        let kept = self.cache.read_aside(&entry).await.and_then(|json| serde_json::from_slice::<Kept>(&json).ok());
        if let Some(kept) = kept
            && installer.would_repeat(&kept.consultations, downloads).await
        {
            return Ok(kept.resolution);
        }
        let mut worker = installer.worker(Role::Resolver).await?;
        worker.access.downloads = downloads.clone();
        worker.consultations = Some(Vec::new());
        let resolution = serde_json::from_slice(&worker.perform(task, Bytes::new()).await?)?;
        let kept = Kept { resolution, consultations: worker.consultations.take().unwrap_or_default() };
        self.cache.write_aside(&entry, serde_json::to_vec(&kept)?).await;
        Ok(kept.resolution)
    }
}
