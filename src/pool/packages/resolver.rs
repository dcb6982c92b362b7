//! Chooses releases from the index. A clean worker runs resolvelib (python/_sandbox/packages/resolver.py), and
//! the broker does its downloads.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::assets::GUEST_FINGERPRINT;
use crate::broker::{Broker, Downloads};
use crate::cache::{Cache, key};
use crate::pool::factory::WorkerFactory;
use crate::pool::worker::Services;
use crate::pool::worker::recorder::{RecordedQuery, have_same_answers};
use crate::wire::{Resolution, Role, Task, Wanted};

/// How long an answer of the index is taken to be current.
const FRESH: Duration = Duration::from_secs(600);
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_AT_ONCE: usize = 4;

pub struct Resolver {
    factory: Arc<WorkerFactory>,
    broker: Arc<Broker>,
    cache: Cache,
    turns: Semaphore,
    /// By the JSON of what was wanted.
    remembered: Mutex<LruCache<String, (Instant, Resolution)>>,
}

/// A resolution in the cache, and what it rests on.
#[derive(Serialize, Deserialize)]
struct CachedResolution {
    resolution: Resolution,
    queries: Vec<RecordedQuery>,
}

impl Resolver {
    pub fn new(factory: Arc<WorkerFactory>, broker: Arc<Broker>, cache: Cache) -> Self {
        let remembered = LruCache::new(MAX_REMEMBERED).into();
        Self { factory, broker, cache, turns: Semaphore::new(MAX_AT_ONCE), remembered }
    }

    pub async fn resolve(
        &self,
        services: Arc<dyn Services>,
        wanted: Wanted,
        downloads: &Downloads,
    ) -> anyhow::Result<Resolution> {
        let question = serde_json::to_string(&wanted)?;
        let _turn = self.turns.acquire().await?;
        if let Some((_, resolution)) = self.remembered.lock().get(&question).filter(|(when, _)| when.elapsed() < FRESH)
        {
            return Ok(resolution.clone());
        }
        let task = Task::Resolve { wanted, index_url: self.broker.packages.index_url()? };
        let resolution = self.recall_or_work_out(services, task, downloads).await?;
        self.remembered.lock().put(question, (Instant::now(), resolution.clone()));
        Ok(resolution)
    }

    /// Asking the index the same questions again is far quicker than starting a worker to ask them.
    async fn recall_or_work_out(
        &self,
        services: Arc<dyn Services>,
        task: Task,
        downloads: &Downloads,
    ) -> anyhow::Result<Resolution> {
        let entry = format!("resolutions-{GUEST_FINGERPRINT}/{}", key(serde_json::to_string(&task)?));
        let kept =
            self.cache.read_aside(&entry).await.and_then(|json| serde_json::from_slice::<CachedResolution>(&json).ok());
        if let Some(kept) = kept
            && have_same_answers(&kept.queries, self.broker.clone(), services.clone(), downloads).await
        {
            return Ok(kept.resolution);
        }
        let mut worker =
            self.factory.worker(Role::Resolver).await?.into_code_runner(services).start_recording(Vec::new());
        worker.access.downloads = downloads.clone();
        let resolution = serde_json::from_slice(&worker.perform(task, Bytes::new()).await?)?;
        let kept = CachedResolution { resolution, queries: worker.stop_recording().1 };
        self.cache.write_aside(&entry, serde_json::to_vec(&kept)?).await;
        Ok(kept.resolution)
    }
}
