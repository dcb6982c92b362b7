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
use crate::config::{Forking, PoolConfig};
use crate::process::{Family, Process, TEMPLATE_ENTRY, WORKER_ENTRY};
use crate::wire::{Gap, Order, Report, Role};

const SNAPSHOT_PREFIX: &str = "snapshot-";

pub struct Nursery {
    family: Arc<Family>,
    cache: Cache,
    config: PoolConfig,
    mount_points: Vec<String>,
    template: Mutex<Option<Process>>,
    booted_cold: Notify,
    /// Locked while the snapshot is made. Holds it when the cache cannot.
    uncached_snapshot: Mutex<Option<Bytes>>,
    gaps: OnceLock<Vec<Gap>>,
    is_failing: AtomicBool,
}

enum Snapshot {
    /// The snapshot is the first `len` bytes of the file.
    Cached {
        file: File,
        len: usize,
    },
    InMemory(Bytes),
}

impl Nursery {
    pub fn new(config: PoolConfig, cache: Cache, mount_points: Vec<String>) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            family: Family::new().context("cannot start a process")?,
            cache,
            config,
            mount_points,
            template: Mutex::default(),
            booted_cold: Notify::new(),
            uncached_snapshot: Mutex::default(),
            gaps: OnceLock::new(),
            is_failing: AtomicBool::new(false),
        }))
    }

    /// An interpreter that has run no user's code.
    pub(super) async fn process(self: &Arc<Self>, role: Role) -> anyhow::Result<Process> {
        // Others may be waiting for the same boot, so it goes on if this caller gives up.
        let nursery = self.clone();
        let process = tokio::spawn(async move { nursery.make_process(role).await }).await?;
        self.is_failing.store(process.is_err(), Ordering::Relaxed);
        process
    }

    /// Whether the last attempt to make an interpreter failed.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    async fn make_process(&self, role: Role) -> anyhow::Result<Process> {
        if self.forking() == Forking::Off {
            return self.boot(WORKER_ENTRY, role).await;
        }
        let mut slot = self.template.lock().await;
        if let Some(template) = slot.as_mut() {
            match template.fork(role).await {
                Ok(process) => return Ok(process),
                Err(error) => tracing::warn!("starting a new template, as the old one failed: {error:#}"),
            }
        }
        *slot = None;
        let template = slot.insert(self.boot(TEMPLATE_ENTRY, Role::Template).await?);
        self.booted_cold.notify_one();
        template.fork(role).await
    }

    pub fn forking(&self) -> Forking {
        self.config.forking
    }

    /// Ends once for each template that is booted from the snapshot.
    pub(super) async fn booted_cold(&self) {
        self.booted_cold.notified().await;
    }

    /// Makes a clean process the template that the others are forked from.
    pub(super) async fn promote(&self, process: Process) {
        *self.template.lock().await = Some(process);
    }

    /// The layers of confinement that are missing. Known once a worker has started.
    pub fn gaps(&self) -> &[Gap] {
        self.gaps.get().map_or(&[], Vec::as_slice)
    }

    /// Ends every guest.
    pub fn shut_down(&self) {
        self.family.end();
    }

    async fn boot(&self, entry: &str, role: Role) -> anyhow::Result<Process> {
        let (process, snapshot) = tokio::try_join!(Process::spawn(&self.family, entry), self.snapshot(true))?;
        let was_cached = matches!(snapshot, Snapshot::Cached { .. });
        match self.boot_from(process, snapshot, role).await {
            Err(_) if was_cached => {
                self.boot_from(Process::spawn(&self.family, entry).await?, self.snapshot(false).await?, role).await
            }
            outcome => outcome,
        }
    }

    async fn boot_from(&self, mut process: Process, snapshot: Snapshot, role: Role) -> anyhow::Result<Process> {
        let order = |snapshot_len| Order::Boot {
            role,
            snapshot_len,
            max_memory: self.config.max_memory,
            mounts: self.mount_points.clone(),
            timezone: self.config.timezone.clone(),
        };
        match snapshot {
            Snapshot::Cached { file, len } => process.give(&order(len), file.into()),
            Snapshot::InMemory(bytes) => process.send(&order(bytes.len()), bytes),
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
        if use_cache && let Some((file, len)) = spawn_blocking(move || cache.open(&entry)).await? {
            return Ok(Snapshot::Cached { file, len });
        }

        tracing::info!("making a snapshot of Python; later starts reuse it");
        let mut maker = Process::spawn(&self.family, WORKER_ENTRY).await?;
        maker.trust();
        let order = Order::Boot {
            role: Role::SnapshotMaker,
            snapshot_len: 0,
            max_memory: 1 << 30,
            mounts: Vec::new(),
            timezone: None,
        };
        maker.send(&order, Bytes::new());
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
        (Report::Fatal { message, .. }, _) => bail!("Python did not start: {message}"),
        report => Ok(report),
    }
}
