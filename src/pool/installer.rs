//! Serves the requests of a guest that may need another, clean interpreter: for packages, and for their bytecode.

use std::sync::Arc;

use anyhow::{bail, ensure};
use bytes::Bytes;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, stream};
use serde_json::json;

use super::compiler::Compiler;
use super::consultation::Consultation;
use super::resolver::Resolver;
use super::{Nursery, Preloaded, Worker};
use crate::broker::packages::{PLAYWRIGHT, catalogue};
use crate::broker::{Access, Answer, Broker, Downloads, Refusal, Work, answering};
use crate::cache::Cache;
use crate::image::Image;
use crate::wire::{Request, Resolution, Role, Wanted};

const MOST_REQUIREMENTS: usize = 200;
const MOST_CHECKS_AT_ONCE: usize = 16;

pub struct Installer {
    nursery: Arc<Nursery>,
    pub(super) broker: Arc<Broker>,
    preloaded: Preloaded,
    resolver: Resolver,
    compiler: Arc<Compiler>,
}

impl Installer {
    pub(super) fn new(nursery: Arc<Nursery>, broker: Arc<Broker>, cache: Cache, preloaded: Preloaded) -> Self {
        let compiler = Arc::new(Compiler::new(nursery.clone(), broker.clone(), cache.clone()));
        Self { nursery, broker, preloaded, resolver: Resolver::new(cache), compiler }
    }

    /// An interpreter that has run no user's code, and that can install packages.
    pub(super) async fn worker(self: &Arc<Self>, role: Role) -> anyhow::Result<Worker> {
        let mut worker = self.nursery.worker(role).await?;
        worker.installer = Some(self.clone());
        Ok(worker)
    }

    /// A session's worker that can restore `image`, whichever build made that.
    pub(super) async fn worker_to_restore(self: &Arc<Self>, image: &Image) -> anyhow::Result<Worker> {
        let Some(bundle) = image.foreign_bundle() else { return self.worker(Role::Session).await };
        let mut worker = self.nursery.worker_of_bundle(bundle).await?;
        worker.installer = Some(self.clone());
        Ok(worker)
    }

    /// Whether each of these requests would get the same answer now.
    pub(super) fn would_repeat(
        self: &Arc<Self>,
        consultations: &[Consultation],
        downloads: &Downloads,
    ) -> BoxFuture<'static, bool> {
        let (installer, consultations) = (self.clone(), consultations.to_vec());
        let mut access = Access::new(self.broker.clone(), Role::Resolver);
        access.downloads = downloads.clone();
        let repeats = move |consultation: Consultation| {
            let work = match consultation.request() {
                Some(Request::Install(wanted)) => installer.start_install(wanted, access.downloads.clone()),
                Some(request) => access.start(request, Bytes::new()),
                None => Err(Refusal::new("EINVAL", "the request is malformed")),
            };
            async move { consultation.matches(&async { work?.await }.await) }
        };
        stream::iter(consultations).map(repeats).buffer_unordered(MOST_CHECKS_AT_ONCE).all(std::future::ready).boxed()
    }

    /// Chooses wheels, and leaves each of them open in the store.
    pub async fn resolve(self: &Arc<Self>, wanted: Wanted, downloads: &Downloads) -> anyhow::Result<Resolution> {
        let wanted = self.spell_out(wanted)?;
        match self.broker.packages.resolve_in_lock(&wanted, downloads).await? {
            Some(resolution) => Ok(resolution),
            None => self.resolver.resolve(self, wanted, downloads).await,
        }
    }

    /// Turns imports into requirements, and adds the packages that go with those.
    fn spell_out(&self, mut wanted: Wanted) -> anyhow::Result<Wanted> {
        ensure!(wanted.requirements.len() + wanted.imports.len() <= MOST_REQUIREMENTS, "too many requirements at once");
        if let Some(advice) = wanted.imports.iter().find_map(|module| catalogue::advice_on_import(module)) {
            bail!(advice);
        }
        for module in std::mem::take(&mut wanted.imports) {
            let provider = catalogue::provider(&module).or_else(|| self.preloaded.provider(&module));
            wanted.requirements.extend(provider.map(String::from));
        }
        if !wanted.no_deps {
            let companions: Vec<_> =
                wanted.requirements.iter().flat_map(|text| catalogue::companions(&name_in(text))).collect();
            wanted.requirements.extend(companions.into_iter().cloned());
        }
        Ok(wanted)
    }

    pub(super) fn start_install(self: &Arc<Self>, wanted: Wanted, downloads: Downloads) -> Result<Work, Refusal> {
        self.broker.browsers.check_imports(&wanted)?;
        Ok(answering(self.clone().install(wanted, downloads)))
    }

    /// What a session needs to install `wanted`: the files of each wheel.
    async fn install(self: Arc<Self>, wanted: Wanted, downloads: Downloads) -> Result<Answer, Refusal> {
        let Resolution { wheels, urls, notes } = self.resolve(wanted, &downloads).await?;
        let packages =
            try_join_all(wheels.iter().map(|choice| self.broker.packages.describe(choice, &downloads))).await?;
        Ok(Answer::value(json!({"packages": packages, "urls": urls, "notes": notes})))
    }

    pub(super) async fn bytecode(
        self: Arc<Self>,
        wheel: Option<String>,
        path: String,
        downloads: Downloads,
    ) -> anyhow::Result<Bytes> {
        self.compiler.bytecode(wheel, path, downloads).await
    }

    /// Fetches and unpacks Playwright's driver, unless that is done.
    pub(super) async fn prepare_browser(self: Arc<Self>, downloads: Downloads) -> Result<(), Refusal> {
        let obtain = async {
            self.resolve(Wanted { requirements: vec![PLAYWRIGHT.into()], ..Wanted::default() }, &downloads).await?;
            self.broker.packages.playwright(&downloads).await
        };
        self.broker.browsers.prepare(obtain).await
    }
}

/// The canonical name at the start of a requirement.
fn name_in(requirement: &str) -> String {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
    catalogue::canonical(requirement.trim().split(ends_name).next().unwrap_or_default())
}
