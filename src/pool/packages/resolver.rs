//! Chooses releases from the package index, for `installer.rs`, and caches the choice in memory and on disk.
//!
//! A clean worker (one that has run no user's code) runs resolvelib, in python/_sandbox/packages/resolver.py. The
//! broker does that worker's downloads.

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
use crate::pool::worker::PoolServices;
use crate::pool::worker::recorder::{RecordedQuery, have_same_answers};
use crate::wire::{PackageRequest, Resolution, Role, Task};

/// How long a resolution is reused without asking the index again.
const RESOLUTION_TTL: Duration = Duration::from_secs(600);
const MAX_RECENT_RESOLUTIONS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_CONCURRENT_RESOLUTIONS: usize = 4;

pub struct Resolver {
    factory: Arc<WorkerFactory>,
    broker: Arc<Broker>,
    cache: Cache,
    /// Limits how many resolutions run at once.
    slots: Semaphore,
    /// Recent resolutions and when each was made, by the JSON of the [`PackageRequest`].
    recent: Mutex<LruCache<String, (Instant, Resolution)>>,
}

/// A resolution in the disk cache, with the queries to the index whose answers led to it.
#[derive(Serialize, Deserialize)]
struct CachedResolution {
    resolution: Resolution,
    queries: Vec<RecordedQuery>,
}

impl Resolver {
    pub fn new(factory: Arc<WorkerFactory>, broker: Arc<Broker>, cache: Cache) -> Self {
        let recent = LruCache::new(MAX_RECENT_RESOLUTIONS).into();
        Self { factory, broker, cache, slots: Semaphore::new(MAX_CONCURRENT_RESOLUTIONS), recent }
    }

    pub async fn resolve(
        &self,
        services: Arc<dyn PoolServices>,
        wanted: PackageRequest,
        downloads: &Downloads,
    ) -> anyhow::Result<Resolution> {
        let wanted_json = serde_json::to_string(&wanted)?;
        let _slot = self.slots.acquire().await?;
        if let Some((_, resolution)) =
            self.recent.lock().get(&wanted_json).filter(|(resolved_at, _)| resolved_at.elapsed() < RESOLUTION_TTL)
        {
            return Ok(resolution.clone());
        }
        let task = Task::Resolve { wanted, index_url: self.broker.packages.index_url()? };
        let resolution = self.load_or_resolve(services, task, downloads).await?;
        self.recent.lock().put(wanted_json, (Instant::now(), resolution.clone()));
        Ok(resolution)
    }

    /// Returns the resolution in the disk cache if its queries still get the same answers, and otherwise runs `task` in
    /// a worker. Repeating the queries is far quicker than starting a worker to make them.
    async fn load_or_resolve(
        &self,
        services: Arc<dyn PoolServices>,
        task: Task,
        downloads: &Downloads,
    ) -> anyhow::Result<Resolution> {
        let cache_name = format!("resolutions-{GUEST_FINGERPRINT}/{}", key(serde_json::to_string(&task)?));
        let cached = self
            .cache
            .read_async(&cache_name)
            .await
            .and_then(|json| serde_json::from_slice::<CachedResolution>(&json).ok());
        if let Some(cached) = cached
            && have_same_answers(&cached.queries, self.broker.clone(), services.clone(), downloads).await
        {
            return Ok(cached.resolution);
        }
        let mut worker =
            self.factory.worker(Role::Resolver).await?.into_code_runner(services).start_recording(Vec::new());
        worker.access.downloads = downloads.clone();
        let resolution = serde_json::from_slice(&worker.perform(task, Bytes::new()).await?)?;
        let cached = CachedResolution { resolution, queries: worker.stop_recording().1 };
        self.cache.write_async(&cache_name, serde_json::to_vec(&cached)?).await;
        Ok(cached.resolution)
    }
}
