//! Does ahead, with clean workers, what a new session would wait for: V8's optimising, and imports.
//!
//! Only a module's name ever comes from a session.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use tokio::time::sleep;

use super::image_cache::CachedImage;
use super::import_set::ImportSet;
use super::selection::Templates;
use super::template_cache::{BuildRequest, BuildTarget, MAX_UNUSED};
use crate::broker::packages::catalogue;
use crate::cache::Cache;
use crate::image::Image;
use crate::pool::factory::WorkerFactory;
use crate::pool::worker::{CodeWorker, RequestHandler, Worker};
use crate::wire::{Order, Role, Task};

/// Building waits for a moment without calls, looking this often, but not for ever.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_IDLE_POLLS: usize = 20;
const REHEARSALS: usize = 500;
/// How many of the cache's most used images become templates when the server starts.
const FAVOURITES: usize = 2;

pub struct Builder {
    pub factory: Arc<WorkerFactory>,
    pub templates: Arc<Templates>,
    pub cache: Cache,
    pub max_memory: u64,
    pub warms_up: bool,
}

impl Builder {
    /// Builds for as long as the server runs.
    pub async fn keep_building(&self) {
        let templates = &self.templates;
        if let Err(error) = self.factory.prepare().await {
            tracing::error!("{error:#}");
        }
        let mut import_sets = templates.cached_import_sets().await;
        import_sets.truncate(if self.warms_up { FAVOURITES } else { 0 });
        // A first call would wait longest for the largest of them, so that comes even before the warming of the base.
        if let Some(largest) = import_sets.iter().rev().max_by_key(|import_set| import_set.len()) {
            templates.request(largest.clone(), BuildTarget::Template);
            self.build_next().await;
        }
        self.preloaded_import_sets()
            .into_iter()
            .chain(import_sets)
            .for_each(|import_set| templates.request(import_set, BuildTarget::Template));
        loop {
            tokio::select! {
                biased;
                () = self.factory.booted_cold(), if self.warms_up => self.warm_the_base().await,
                () = templates.build_requested.notified() => self.build_all_requested().await,
                () = sleep(MAX_UNUSED / 10) => templates.template_cache.lock().forget_failures(),
            }
            self.drop_unused();
        }
    }

    /// Makes the cache hold an image for each of `packages` that a session could import by a known name. Of those that
    /// may be imported in any order, it also makes one for the first two together, the first three, and so on.
    pub async fn make_images(&self, packages: &[String]) {
        let modules: Vec<_> = packages.iter().filter_map(|package| catalogue::usual_module(package)).collect();
        let in_any_order: Vec<_> =
            modules.iter().copied().filter(|module| catalogue::imported_with(module).is_some()).collect();
        let mut import_sets: Vec<_> = modules.iter().map(|&module| ImportSet::new([module])).collect();
        import_sets.extend((2..=in_any_order.len()).map(|count| ImportSet::new(in_any_order[..count].iter().copied())));
        import_sets.sort_by_cached_key(|import_set| (import_set.len(), import_set.top_names()));
        import_sets.dedup();
        for import_set in import_sets.into_iter().filter(|import_set| !import_set.is_empty()) {
            if let Err(error) = self.build(&import_set).await {
                tracing::warn!("no image was made for {}: {error:#}", import_set.top_names());
            }
        }
    }

    /// Each module of `--preload` alone, those that may be imported in any order together, and all together.
    fn preloaded_import_sets(&self) -> Vec<ImportSet> {
        let modules = self.templates.preloaded.modules();
        let all = self.templates.import_set(&modules);
        modules.chunks(1).map(|module| self.templates.import_set(module)).chain([all.core(), all]).collect()
    }

    fn drop_unused(&self) {
        self.templates.template_cache.lock().drop_unused(&self.preloaded_import_sets());
    }

    async fn wait_until_idle(&self) {
        for _ in 0..MAX_IDLE_POLLS {
            if self.templates.calls_in_progress.is_empty() {
                return;
            }
            sleep(IDLE_POLL_INTERVAL).await;
        }
    }

    async fn build_all_requested(&self) {
        while self.build_next().await {}
    }

    /// False if there was none.
    async fn build_next(&self) -> bool {
        let Some(request) = self.templates.template_cache.lock().next_request() else { return false };
        self.wait_until_idle().await;
        let names = request.import_set.top_names();
        match self.fulfil(&request).await {
            Ok(()) if request.target == BuildTarget::Template => tracing::info!("a template is ready for {names}"),
            Ok(()) => {}
            Err(error) => {
                match self.preloaded_import_sets().contains(&request.import_set) {
                    true => tracing::warn!("cannot preload {names}: {error:#}"),
                    false => tracing::info!("no template can be made for {names}"),
                }
                self.templates.template_cache.lock().decline(request.import_set);
            }
        }
        self.templates.template_cache.lock().end_request();
        self.drop_unused();
        true
    }

    async fn fulfil(&self, BuildRequest { import_set, target }: &BuildRequest) -> anyhow::Result<()> {
        let templates = &self.templates;
        if *target == BuildTarget::Image {
            let is_cached = templates.cached_import_sets().await.contains(import_set);
            let is_usable = is_cached && !templates.template_cache.lock().unusable.contains(import_set);
            if is_usable || templates.image_cache.is_none() {
                return Ok(());
            }
        }
        let Some((cached, worker)) = self.build(import_set).await? else { return Ok(()) };
        if *target == BuildTarget::Image {
            return Ok(());
        }
        if !self.factory.forks() {
            templates.template_cache.lock().put(cached, None);
            return Ok(());
        }
        self.make_template(cached, worker).await
    }

    /// Makes a template of `worker`, in which the image has been restored, or with none, of a new one.
    async fn make_template(&self, cached: Arc<CachedImage>, worker: Option<CodeWorker>) -> anyhow::Result<()> {
        // A new image is restored like any other, so that sessions are the same before and after a restart.
        let mut worker = match worker {
            Some(worker) => worker,
            None => self.templates.restore(&cached, Role::Template).await?,
        };
        warm(&mut worker, &cached.import_set).await?;
        tidy(&mut worker).await?;
        self.templates.template_cache.lock().put(cached, Some(worker));
        Ok(())
    }

    /// The image for `import_set`, which is made if need be, and any worker that it was restored in meanwhile.
    /// If the rest of the recipe imports nothing, this is the image for its start, which may be none.
    async fn build(&self, import_set: &ImportSet) -> anyhow::Result<Option<(Arc<CachedImage>, Option<CodeWorker>)>> {
        let templates = &self.templates;
        let (worker, start) = match templates.furthest(|made| made.leads_to(import_set), Role::Template).await {
            Some((worker, cached)) if cached.import_set == *import_set => return Ok(Some((cached, Some(worker)))),
            Some((worker, cached)) => (worker, Some(cached)),
            None => (templates.installer.worker(Role::Template).await?, None),
        };
        let mut worker =
            worker.start_recording(start.as_ref().map(|cached| cached.queries.clone()).unwrap_or_default());
        let has_imported = warm(&mut worker, import_set).await?;
        let (mut worker, queries) = worker.stop_recording();
        if !has_imported {
            templates.template_cache.lock().decline(import_set.clone());
            return Ok(start.map(|cached| (cached, Some(worker))));
        }

        let mut image = Image::clean(&self.cache).context("cannot make a file for its image")?;
        ensure!(worker.save(&mut image, self.max_memory).await?, "importing it keeps a file or a JavaScript object");
        let cached = Arc::new(CachedImage { import_set: import_set.clone(), image: image.into(), queries });
        if let Some(image_cache) = &templates.image_cache {
            match image_cache.store(&cached).await {
                Ok(()) => drop(templates.template_cache.lock().unusable.remove(import_set)),
                Err(error) => {
                    tracing::warn!("cannot keep the image for {} in the cache: {error}", import_set.top_names())
                }
            }
        }
        Ok(Some((cached, None)))
    }

    /// Replaces the template that the others are built on with one in which V8 has optimised the interpreter.
    async fn warm_the_base(&self) {
        // Wait only briefly: until the template is warm, every new session pays for optimising.
        sleep(IDLE_POLL_INTERVAL / 2).await;
        match self.build_base().await {
            Ok(worker) => {
                self.factory.promote(worker.into_helper()).await;
                tracing::info!("the template is warm");
            }
            Err(error) => return tracing::warn!("the template stays cold: {error:#}"),
        }
        // Those that were built on the cold one lack its optimised code, which each of their sessions would make.
        let earlier = self.templates.template_cache.lock().images();
        for cached in earlier {
            self.wait_until_idle().await;
            if let Err(error) = self.make_template(cached, None).await {
                tracing::warn!("a template stays cold: {error:#}");
            }
        }
    }

    async fn build_base(&self) -> anyhow::Result<CodeWorker> {
        let mut worker = self.templates.installer.worker(Role::Template).await?;
        warm(&mut worker, &ImportSet::default()).await?;
        // V8 optimises the cell runner's JavaScript only after many calls.
        for _ in 0..REHEARSALS {
            worker.rehearse().await?;
        }
        tidy(&mut worker).await?;
        Ok(worker)
    }
}

/// Frees the garbage of a template, whose pages every fork would otherwise have to account for.
async fn tidy(worker: &mut CodeWorker) -> anyhow::Result<()> {
    worker.process.send(&Order::Tidy, Bytes::new());
    worker.rehearse().await
}

/// Has `worker` make the recipe's imports and exercise them. Returns whether any was new to it.
async fn warm(worker: &mut Worker<impl RequestHandler>, import_set: &ImportSet) -> anyhow::Result<bool> {
    let task = Task::Warm { modules: import_set.steps().map(String::from).collect() };
    Ok(serde_json::from_slice(&worker.perform(task, Bytes::new()).await?)?)
}
