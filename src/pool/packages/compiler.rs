//! Bytecode for the standard library and for wheels. A clean worker compiles each module when it
//! is first imported, so nothing that a session touched is shared.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use tokio::sync::Mutex;

use crate::assets::{PYTHON_VERSION, RUNTIME_FINGERPRINT};
use crate::broker::{Broker, Downloads};
use crate::cache::{Cache, key};
use crate::pool::factory::WorkerFactory;
use crate::pool::worker::{Helper, Worker};
use crate::wire::{Role, Task};

/// How long the compiler's worker is kept unused.
const LINGER: Duration = Duration::from_secs(10);

pub struct Compiler {
    factory: Arc<WorkerFactory>,
    broker: Arc<Broker>,
    cache: Cache,
    /// Locked during a job.
    state: Mutex<CompilerState>,
}

#[derive(Default)]
struct CompilerState {
    worker: Option<Worker<Helper>>,
    jobs_done: u64,
}

impl Compiler {
    pub fn new(factory: Arc<WorkerFactory>, broker: Arc<Broker>, cache: Cache) -> Self {
        Self { factory, broker, cache, state: Mutex::default() }
    }

    /// `wheel` is a hash, or None for the standard library.
    pub async fn bytecode(
        self: &Arc<Self>,
        wheel: Option<String>,
        path: String,
        downloads: Downloads,
    ) -> anyhow::Result<Bytes> {
        // The hash becomes part of a file's name, so it must be one that the server knows.
        let filename = match &wheel {
            Some(sha256) => {
                ensure!(self.broker.packages.knows(sha256), "no such wheel");
                format!("/lib/python{PYTHON_VERSION}/site-packages/{path}")
            }
            None => format!("/lib/python{}.zip/{path}", PYTHON_VERSION.replace('.', "")),
        };
        let entry = format!("bytecode-{RUNTIME_FINGERPRINT}/{}/{}", wheel.as_deref().unwrap_or("stdlib"), key(&path));
        if let Some(bytecode) = self.cache.read_aside(&entry).await {
            return Ok(bytecode.into());
        }
        ensure!(path.ends_with(".py"), "it is not Python source");

        // A task of its own, so that the worker is never left in mid-job.
        let compiler = self.clone();
        let job = async move {
            let packages = &compiler.broker.packages;
            let source = match wheel {
                Some(sha256) => packages.member(&sha256, &path, &downloads).await?,
                None => packages.standard_module(path).await?,
            };
            compiler.compile(filename, source, entry).await
        };
        tokio::spawn(job).await.context("the compiler failed")?
    }

    /// Also keeps the result in the cache, as `entry`.
    async fn compile(self: &Arc<Self>, filename: String, source: Vec<u8>, entry: String) -> anyhow::Result<Bytes> {
        let mut state = self.state.lock().await;
        // The job before may have been the same.
        if let Some(bytecode) = self.cache.read_aside(&entry).await {
            return Ok(bytecode.into());
        }
        let mut worker = match state.worker.take() {
            Some(worker) => worker,
            // It gets no installer: a request for bytecode would wait for the very job that made it.
            None => self.factory.worker(Role::Compiler).await?,
        };
        let bytecode = worker.perform(Task::Compile { filename }, source.into()).await?;
        state.worker = Some(worker);
        state.jobs_done += 1;
        tokio::spawn(self.clone().dismiss_unless_used(state.jobs_done));

        self.cache.write_aside(&entry, bytecode.clone()).await;
        Ok(bytecode)
    }

    async fn dismiss_unless_used(self: Arc<Self>, jobs_done: u64) {
        tokio::time::sleep(LINGER).await;
        let mut state = self.state.lock().await;
        if state.jobs_done == jobs_done {
            state.worker = None;
        }
    }
}
