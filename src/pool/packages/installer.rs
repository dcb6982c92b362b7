//! Serves the requests of a guest that may need a second, clean guest (one that has run no user's code): installs,
//! bytecode, the browser's driver and child processes.
//!
//! `worker/code_runner.rs` calls the [`Installer`] through [`PoolServices`]. Templates, checkpoints and saves also get
//! their new workers here, so that those workers can install packages.

use std::sync::Arc;

use anyhow::{bail, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use serde_json::json;

use super::compiler::Compiler;
use super::preloaded::Preloaded;
use super::resolver::Resolver;
use crate::broker::packages::{PLAYWRIGHT, catalogue};
use crate::broker::{Answer, Broker, Downloads, Refusal, Work, answering};
use crate::cache::Cache;
use crate::image::Image;
use crate::pool::factory::WorkerFactory;
use crate::pool::subprocess::table::Subprocess;
use crate::pool::worker::{CodeWorker, PoolServices, child};
use crate::wire::{PackageRequest, Resolution, Role};

const MAX_REQUIREMENTS: usize = 200;

pub struct Installer {
    factory: Arc<WorkerFactory>,
    pub broker: Arc<Broker>,
    preloaded: Preloaded,
    resolver: Resolver,
    compiler: Arc<Compiler>,
}

impl Installer {
    pub fn new(factory: Arc<WorkerFactory>, broker: Arc<Broker>, cache: Cache, preloaded: Preloaded) -> Self {
        let compiler = Arc::new(Compiler::new(factory.clone(), broker.clone(), cache.clone()));
        let resolver = Resolver::new(factory.clone(), broker.clone(), cache);
        Self { factory, broker, preloaded, resolver, compiler }
    }

    /// Returns an interpreter that has run no user's code, and that can install packages.
    pub async fn worker(self: &Arc<Self>, role: Role) -> anyhow::Result<CodeWorker> {
        Ok(self.factory.worker(role).await?.into_code_runner(self.clone()))
    }

    /// Returns a worker for a session that can restore `image`, whichever build made the image.
    pub async fn worker_to_restore(self: &Arc<Self>, image: &Arc<Image>) -> anyhow::Result<CodeWorker> {
        let Some(bundle) = image.foreign_bundle() else { return self.worker(Role::Session).await };
        Ok(self.factory.worker_of_bundle(bundle, image.base()).await?.into_code_runner(self.clone()))
    }

    /// Chooses wheels for `wanted`, and leaves each of them open in the broker's wheel store. The resolver is used only
    /// if Pyodide's lock file cannot decide.
    pub async fn resolve(
        self: &Arc<Self>,
        wanted: PackageRequest,
        downloads: &Downloads,
    ) -> anyhow::Result<Resolution> {
        let wanted = self.expand_requirements(wanted)?;
        match self.broker.packages.resolve_in_lock(&wanted, downloads).await? {
            Some(resolution) => Ok(resolution),
            None => self.resolver.resolve(self.clone(), wanted, downloads).await,
        }
    }

    /// Turns imports into requirements, and adds the companion packages that the catalogue lists for the requirements.
    fn expand_requirements(&self, mut wanted: PackageRequest) -> anyhow::Result<PackageRequest> {
        ensure!(wanted.requirements.len() + wanted.imports.len() <= MAX_REQUIREMENTS, "too many requirements at once");
        if let Some(advice) = wanted.imports.iter().find_map(|module| catalogue::advice_on_import(module)) {
            bail!(advice);
        }
        for module in std::mem::take(&mut wanted.imports) {
            let provider = catalogue::provider(&module).or_else(|| self.preloaded.provider(&module));
            wanted.requirements.extend(provider.map(String::from));
        }
        if !wanted.no_deps {
            let companions: Vec<_> =
                wanted.requirements.iter().flat_map(|text| catalogue::companions(&package_name_in(text))).collect();
            wanted.requirements.extend(companions.into_iter().cloned());
        }
        Ok(wanted)
    }
}

impl PoolServices for Installer {
    fn install(self: Arc<Self>, wanted: PackageRequest, downloads: Downloads) -> Result<Work, Refusal> {
        self.broker.browsers.check_imports(&wanted)?;
        Ok(answering(async move {
            let Resolution { wheels, urls, notes } = self.resolve(wanted, &downloads).await?;
            let packages =
                try_join_all(wheels.iter().map(|choice| self.broker.packages.describe(choice, &downloads))).await?;
            Ok(Answer::value(json!({"packages": packages, "urls": urls, "notes": notes})))
        }))
    }

    fn bytecode(self: Arc<Self>, wheel: Option<String>, path: String, downloads: Downloads) -> Work {
        answering(async move { Ok(Answer::blob(self.compiler.bytecode(wheel, path, downloads).await?)) })
    }

    fn prepare_browser(self: Arc<Self>, downloads: Downloads) -> Work {
        answering(async move {
            let obtain = async {
                self.resolve(
                    PackageRequest { requirements: vec![PLAYWRIGHT.into()], ..PackageRequest::default() },
                    &downloads,
                )
                .await?;
                self.broker.packages.playwright(&downloads).await
            };
            self.broker.browsers.prepare(obtain).await.map(|()| Answer::default())
        })
    }

    fn run_subprocess(self: Arc<Self>, subprocess: Subprocess) -> BoxFuture<'static, i32> {
        async move { child::run(subprocess, self.worker(Role::Child).await).await }.boxed()
    }
}

/// The canonical name at the start of a requirement.
fn package_name_in(requirement: &str) -> String {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
    catalogue::canonical(requirement.trim().split(ends_name).next().unwrap_or_default())
}
