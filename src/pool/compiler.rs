//! Bytecode for the standard library and for wheels. A clean worker compiles each module when it
//! is first imported, so nothing that a session touched is shared.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;

use crate::assets::RUNTIME_FINGERPRINT;
use crate::broker::Downloads;
use crate::broker::packages::store::key;
use crate::broker::{Broker, Worker, blocking};
use crate::wire::Task;

/// How long the compiler is kept unused.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Compiler {
    worker: Option<Worker>,
    jobs: u64,
}

impl Broker {
    pub async fn bytecode(
        self: Arc<Self>,
        wheel: Option<String>,
        path: String,
        downloads: Downloads,
    ) -> anyhow::Result<Bytes> {
        let folder = match &wheel {
            Some(sha256) => self.packages.wheel(sha256).map(|_| "/lib/python3.14/site-packages")?,
            None => "/lib/python314.zip",
        };
        let entry = format!("bytecode-{RUNTIME_FINGERPRINT}/{}/{}", wheel.as_deref().unwrap_or("stdlib"), key(&path));
        let (cache, name) = (self.packages.store.cache.clone(), entry.clone());
        if let Some(bytecode) = blocking(move || anyhow::Ok(cache.read(&name))).await? {
            return Ok(bytecode.into());
        }
        anyhow::ensure!(path.ends_with(".py"), "it is not Python source");

        // A task of its own, so that the compiler is never left in mid-job.
        let compile = async move {
            let task = Task::Compile { filename: format!("{folder}/{path}") };
            let source = match wheel {
                Some(sha256) => self.packages.member(&sha256, &path, &downloads).await?,
                None => {
                    let library = self.packages.standard_library.clone();
                    blocking(move || library.read(&path)).await?
                }
            };
            let mut compiler = self.packages.compiler.lock().await;
            let cache = self.packages.store.cache.clone();
            if let Some(bytecode) = cache.read(&entry) {
                return Ok(bytecode.into());
            }
            let mut worker = match compiler.worker.take() {
                Some(worker) => worker,
                None => self.worker().await?,
            };
            let bytecode = worker.perform(task, source.into()).await?;
            (compiler.worker, compiler.jobs) = (Some(worker), compiler.jobs + 1);
            tokio::spawn(self.clone().dismiss_compiler(compiler.jobs));
            let content = bytecode.clone();
            let _ = blocking(move || cache.write(&entry, &content)).await;
            Ok(bytecode)
        };
        tokio::spawn(compile).await.context("the compiler failed")?
    }

    async fn dismiss_compiler(self: Arc<Self>, after_job: u64) {
        tokio::time::sleep(LINGER).await;
        let mut compiler = self.packages.compiler.lock().await;
        if compiler.jobs == after_job {
            compiler.worker = None;
        }
    }
}
