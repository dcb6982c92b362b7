//! Where clean interpreters come from: the base image, a template restored from it, and forks of that.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;

use super::worker::{Helper, ImageMaker, Worker};
use crate::broker::{Access, Broker};
use crate::cache::{Cache, key};
use crate::config::PoolConfig;
use crate::image::{Bundle, Image};
use crate::process::{MemoryMonitor, Process, ProcessGroup, ResourceShortage, TEMPLATE_ENTRY, WORKER_ENTRY};
use crate::wire::{Gap, Order, Report, Role};

/// The maker's limit is not the server's, as servers with other limits share its image.
const MAKERS_MEMORY: u64 = 1 << 30;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(16);
const BOOT_TIMEOUT: Duration = Duration::from_secs(600);

pub struct WorkerFactory {
    family: Arc<ProcessGroup>,
    cache: Cache,
    config: PoolConfig,
    broker: Arc<Broker>,
    /// What the others are forked from. Where there is no forking, this is instead a spare for the next session.
    first: Mutex<Option<Worker<Helper>>>,
    booted_cold: Notify,
    /// A Python that has only just started. It is locked while it is loaded or made.
    base: Mutex<Option<Arc<Image>>>,
    gaps: OnceLock<Vec<Gap>>,
    is_failing: AtomicBool,
}

impl WorkerFactory {
    pub fn new(config: PoolConfig, cache: Cache, broker: Arc<Broker>) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            family: ProcessGroup::new().context("cannot start a process")?,
            cache,
            config,
            broker,
            first: Mutex::default(),
            booted_cold: Notify::new(),
            base: Mutex::default(),
            gaps: OnceLock::new(),
            is_failing: AtomicBool::new(false),
        }))
    }

    /// An interpreter that has run no user's code, and that cannot install packages.
    pub(super) async fn worker(self: &Arc<Self>, role: Role) -> anyhow::Result<Worker<Helper>> {
        // Others may be waiting for the same boot, so it goes on if this caller gives up.
        let factory = self.clone();
        let worker = tokio::spawn(async move { factory.make_worker(role).await }).await?;
        let failure = worker.as_ref().err().filter(|error| !error.is::<ResourceShortage>());
        let was_failing = self.is_failing.swap(failure.is_some(), Ordering::Relaxed);
        match (was_failing, failure) {
            (false, Some(error)) => tracing::error!("no new session can start: {error:#}"),
            (true, None) => tracing::info!("Python starts again"),
            _ => {}
        }
        worker
    }

    /// After a failure, tries until Python starts again. A proxy sends no session to a server that is failing.
    pub async fn keep_retrying(self: Arc<Self>) {
        let mut pause = FIRST_RETRY;
        loop {
            tokio::time::sleep(pause).await;
            let is_failing = self.is_failing() && self.worker(Role::Compiler).await.is_err();
            pause = if is_failing { (pause * 2).min(MAX_RETRY) } else { FIRST_RETRY };
        }
    }

    pub fn memory_monitor(&self) -> MemoryMonitor {
        MemoryMonitor::new(self.family.clone())
    }

    /// A new process that runs another build's bundle. It has no Python until an image of that build is restored.
    pub(super) async fn worker_of_bundle(&self, bundle: &Bundle, base: Arc<Image>) -> anyhow::Result<Worker<Helper>> {
        let entry = if self.forks() { TEMPLATE_ENTRY } else { WORKER_ENTRY };
        let order = self.order_to_boot(Role::Session, self.max_memory_for(Some(bundle)), true);
        let (process, _, _) = self.spawn(entry, order, bundle.zip.clone()).await?;
        Ok(Worker::new(process, Access::new(self.broker.clone(), Role::Session), Helper { base }))
    }

    /// Boots the first interpreter before any session asks for one.
    pub(super) async fn prepare(&self) -> anyhow::Result<()> {
        let mut first = self.first.lock().await;
        if first.is_none() {
            let booted = if self.forks() { self.boot_template().await } else { self.boot(Role::Session).await };
            self.is_failing.store(booted.is_err(), Ordering::Relaxed);
            *first = Some(booted?);
        }
        Ok(())
    }

    /// Whether the last attempt to make an interpreter failed.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    async fn make_worker(&self, role: Role) -> anyhow::Result<Worker<Helper>> {
        let mut first = self.first.lock().await;
        if !self.forks() {
            let spare = first.take_if(|_| role == Role::Session);
            drop(first);
            return if let Some(spare) = spare { Ok(spare) } else { self.boot(role).await };
        }
        if let Some(template) = first.as_mut() {
            match template.fork(role).await {
                Ok(worker) => return Ok(worker),
                Err(error) if error.is::<ResourceShortage>() => return Err(error),
                Err(error) => tracing::warn!("starting a new template, as the old one failed: {error:#}"),
            }
        }
        *first = None;
        first.insert(self.boot_template().await?).fork(role).await
    }

    pub fn forks(&self) -> bool {
        self.config.forks
    }

    /// Ends once for each template that is booted.
    pub(super) async fn booted_cold(&self) {
        self.booted_cold.notified().await;
    }

    /// Makes a clean worker the template that the others are forked from.
    pub(super) async fn promote(&self, worker: Worker<Helper>) {
        *self.first.lock().await = Some(worker);
    }

    /// The layers of confinement that are missing. Known once a worker has started.
    pub fn gaps(&self) -> &[Gap] {
        self.gaps.get().map_or(&[], Vec::as_slice)
    }

    /// Ends every guest.
    pub fn shut_down(&self) {
        self.family.end();
    }

    async fn boot_template(&self) -> anyhow::Result<Worker<Helper>> {
        let mut template = self.boot(Role::Template).await?;
        // V8 compiles what every call needs, which each of the first sessions would otherwise do for itself.
        template.rehearse().await?;
        self.booted_cold.notify_one();
        Ok(template)
    }

    async fn boot(&self, role: Role) -> anyhow::Result<Worker<Helper>> {
        let start = || self.start(role, self.config.max_memory);
        let restore = async |process, base: Arc<Image>| {
            let mut worker =
                Worker::new(process, Access::new(self.broker.clone(), role), Helper { base: base.clone() });
            worker.load_image(&base).await.context("Python did not start").map(|_| worker)
        };
        let (process, (base, is_from_cache)) = tokio::try_join!(start(), self.base_image())?;
        match restore(process, base).await {
            Err(_) if is_from_cache => {
                let base = self.base.lock().await.insert(self.make_base_image().await?).clone();
                restore(start().await?, base).await
            }
            outcome => outcome,
        }
    }

    /// A new process, confined. Only the image maker has a Python.
    async fn start(&self, role: Role, max_memory: u64) -> anyhow::Result<Process> {
        let entry = if self.forks() && role == Role::Template { TEMPLATE_ENTRY } else { WORKER_ENTRY };
        // V8 takes a cache only with the flags that it was made under, and the limit is one of those.
        let code_entry = format!("{}/{}.code", Image::folder(), key(max_memory.to_string()));
        let code_cache = self.cache.read_aside(&code_entry).await.unwrap_or_default();
        let order = self.order_to_boot(role, max_memory, false);
        let (process, gaps, code_cache) = self.spawn(entry, order, code_cache.into()).await?;
        if role != Role::ImageMaker {
            self.note_gaps(gaps);
            if !code_cache.is_empty() {
                self.cache.write_aside(&code_entry, code_cache).await;
            }
        }
        Ok(process)
    }

    /// The memory limit of a guest that runs the stored `bundle`, or this build's.
    pub fn max_memory_for(&self, bundle: Option<&Bundle>) -> u64 {
        match bundle.is_none_or(|bundle| bundle.edition.has_unsigned_addresses) {
            true => self.config.max_memory,
            false => self.config.max_memory_with_signed_addresses,
        }
    }

    fn order_to_boot(&self, role: Role, max_memory: u64, brings_bundle: bool) -> Order {
        let mounts = self.broker.mounts.points();
        let (timezone, environment) = (self.config.timezone.clone(), self.config.environment.clone());
        Order::Boot { role, max_memory, mounts, timezone, environment, brings_bundle }
    }

    /// Also returns what its [`Report::Ready`] holds.
    async fn spawn(&self, entry: &str, boot: Order, blob: Bytes) -> anyhow::Result<(Process, Vec<Gap>, Bytes)> {
        let mut process = Process::spawn(&self.family, entry).await?;
        process.send(&boot, blob);
        let report =
            tokio::time::timeout(BOOT_TIMEOUT, process.next()).await.context("Python did not start in time")?;
        match report.context("Python did not start")? {
            (Report::Ready { gaps }, code_cache) => Ok((process, gaps, code_cache)),
            (Report::Fatal { message, .. }, _) => bail!("Python did not start: {message:.2000}"),
            _ => bail!("Python did not start"),
        }
    }

    fn note_gaps(&self, gaps: Vec<Gap>) {
        self.gaps.get_or_init(|| {
            for Gap { layer, reason } in &gaps {
                tracing::warn!("workers run without {layer}: {reason}; see `pyodide-mcp doctor`");
            }
            gaps
        });
    }

    /// Also returns whether it has just come from the cache.
    pub async fn base_image(&self) -> anyhow::Result<(Arc<Image>, bool)> {
        let mut base = self.base.lock().await;
        if let Some(image) = base.clone() {
            return Ok((image, false));
        }
        let cache = self.cache.clone();
        Ok(match spawn_blocking(move || Image::load::<()>(&cache, &base_name())).await? {
            Some((image, ())) => (base.insert(image.into()).clone(), true),
            None => (base.insert(self.make_base_image().await?).clone(), false),
        })
    }

    async fn make_base_image(&self) -> anyhow::Result<Arc<Image>> {
        tracing::info!("making an image of Python; later starts reuse it");
        let mut image = Image::clean(&self.cache).context("cannot make a file for Python's image")?;
        let process = self.start(Role::ImageMaker, MAKERS_MEMORY).await?;
        let mut maker = Worker::new(process, Access::new(self.broker.clone(), Role::ImageMaker), ImageMaker);
        maker.save(&mut image, MAKERS_MEMORY).await.context("Python made no image")?;

        let (cache, image) = (self.cache.clone(), Arc::new(image));
        let stored = image.clone();
        if let Err(error) = spawn_blocking(move || stored.store(&cache, &base_name(), ())).await? {
            tracing::warn!(
                "cannot write to the cache, so every start is slow: {error}; choose another with --cache-dir"
            );
        }
        Ok(image)
    }
}

fn base_name() -> String {
    format!("{}.base", key("base"))
}
