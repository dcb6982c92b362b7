//! Where clean interpreters come from: a snapshot, a template booted from it, and forks of that.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, bail};
use bytes::Bytes;
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;

use crate::assets::GUEST_FINGERPRINT;
use crate::cache::Cache;
use crate::cli::SandboxOptions;
use crate::process::{Family, Process, TEMPLATE_ROLE, WORKER_ROLE};
use crate::wire::{Gap, Order, Report};

const SNAPSHOT_PREFIX: &str = "snapshot-";

pub struct Nursery {
    family: Arc<Family>,
    cache: Cache,
    forks: bool,
    max_memory: u64,
    mounts: Vec<String>,
    timezone: Option<String>,
    template: Mutex<Option<Process>>,
    booted_cold: Notify,
    /// Locked while the snapshot is made. Holds it when the cache cannot.
    uncached_snapshot: Mutex<Option<Bytes>>,
    gaps: OnceLock<Vec<Gap>>,
    is_failing: AtomicBool,
}

enum Snapshot {
    Cached(File),
    InMemory(Bytes),
}

impl Nursery {
    pub fn new(options: &SandboxOptions, cache: Cache, mounts: Vec<String>) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            family: Family::new().context("cannot start a process")?,
            cache,
            forks: options.forks(),
            max_memory: options.max_memory,
            mounts,
            timezone: options.timezone.clone(),
            template: Mutex::default(),
            booted_cold: Notify::new(),
            uncached_snapshot: Mutex::default(),
            gaps: OnceLock::new(),
            is_failing: AtomicBool::new(false),
        }))
    }

    /// An interpreter that has run no user's code.
    pub async fn worker(self: &Arc<Self>) -> anyhow::Result<Process> {
        // Others may be waiting for the same boot, so it goes on if this caller gives up.
        let nursery = self.clone();
        let worker = tokio::spawn(async move { nursery.make_worker().await }).await?;
        self.is_failing.store(worker.is_err(), Ordering::Relaxed);
        worker
    }

    /// Whether the last attempt to make an interpreter failed.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    async fn make_worker(&self) -> anyhow::Result<Process> {
        if !self.forks {
            return self.boot(WORKER_ROLE).await;
        }
        let mut slot = self.template.lock().await;
        if let Some(template) = slot.as_mut() {
            match template.fork().await {
                Ok(worker) => return Ok(worker),
                Err(error) => tracing::warn!("starting a new template, as the old one failed: {error:#}"),
            }
        }
        *slot = None;
        let template = slot.insert(self.boot(TEMPLATE_ROLE).await?);
        self.booted_cold.notify_one();
        template.fork().await
    }

    pub fn forks(&self) -> bool {
        self.forks
    }

    /// Ends once for each template that is booted from the snapshot.
    pub async fn booted_cold(&self) {
        self.booted_cold.notified().await;
    }

    /// Makes a clean worker the template.
    pub async fn promote(&self, worker: Process) {
        *self.template.lock().await = Some(worker);
    }

    /// The layers of confinement that are missing. Known once a worker has started.
    pub fn gaps(&self) -> &[Gap] {
        self.gaps.get().map_or(&[], Vec::as_slice)
    }

    /// Ends every guest.
    pub fn shut_down(&self) {
        self.family.end();
    }

    async fn boot(&self, role: &str) -> anyhow::Result<Process> {
        let (process, snapshot) = tokio::try_join!(Process::spawn(&self.family, role), self.snapshot(true))?;
        let was_cached = matches!(snapshot, Snapshot::Cached(_));
        match self.boot_from(process, snapshot).await {
            Err(_) if was_cached => {
                self.boot_from(Process::spawn(&self.family, role).await?, self.snapshot(false).await?).await
            }
            outcome => outcome,
        }
    }

    async fn boot_from(&self, mut process: Process, snapshot: Snapshot) -> anyhow::Result<Process> {
        let order =
            Order::Boot { max_memory: self.max_memory, mounts: self.mounts.clone(), timezone: self.timezone.clone() };
        match snapshot {
            Snapshot::Cached(file) => process.give(&order, file.into()),
            Snapshot::InMemory(bytes) => process.send(&order, bytes),
        }
        let (Report::Ready { gaps }, _) = first_report(&mut process).await? else { bail!("Python did not start") };
        self.gaps.get_or_init(|| {
            for Gap { layer, reason } in &gaps {
                tracing::warn!("workers run without {layer}: {reason}; see `pyodide-mcp doctor`");
            }
            gaps
        });
        Ok(process)
    }

    async fn snapshot(&self, use_cache: bool) -> anyhow::Result<Snapshot> {
        let mut uncached = self.uncached_snapshot.lock().await;
        if let Some(snapshot) = uncached.clone() {
            return Ok(Snapshot::InMemory(snapshot));
        }
        let name = format!("{SNAPSHOT_PREFIX}{GUEST_FINGERPRINT}");
        let (cache, entry) = (self.cache.clone(), name.clone());
        if use_cache && let Some(file) = spawn_blocking(move || cache.open(&entry)).await? {
            return Ok(Snapshot::Cached(file));
        }

        tracing::info!("making a snapshot of Python; later starts reuse it");
        let mut maker = Process::spawn(&self.family, WORKER_ROLE).await?;
        maker.trust();
        maker.send(&Order::Boot { max_memory: 1 << 30, mounts: Vec::new(), timezone: None }, Bytes::new());
        let (Report::Snapshot, snapshot) = first_report(&mut maker).await? else { bail!("Python made no snapshot") };

        let (cache, content) = (self.cache.clone(), snapshot.clone());
        let stored = spawn_blocking(move || cache.write(&name, &content).map(|()| cache.prune(SNAPSHOT_PREFIX, &name)));
        if let Err(error) = stored.await? {
            tracing::warn!(
                "cannot write to the cache, so every start is slow: {error}; choose another with --cache-dir"
            );
            *uncached = Some(snapshot.clone());
        }
        Ok(Snapshot::InMemory(snapshot))
    }
}

async fn first_report(process: &mut Process) -> anyhow::Result<(Report, Bytes)> {
    match process.next().await.context("Python did not start")? {
        (Report::Fatal { message }, _) => bail!("Python did not start: {message}"),
        report => Ok(report),
    }
}
