//! Templates that have done ahead what a new session would wait for: V8's optimising, and imports.
//!
//! They are built in the background by clean workers. Only a module's name ever comes from a session.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::{Worker, recipe as imports};
use crate::broker::Broker;
use crate::broker::packages::catalogue;
use crate::wire::{Order, Task};

/// Those of `--preload` do not count, and are never dropped.
const MOST_TEMPLATES: usize = 6;
const MOST_WISHES: usize = 16;
const LONGEST_UNUSED: Duration = Duration::from_secs(30 * 60);
/// Building waits for a moment without calls, looking this often, but not for ever.
const LULL: Duration = Duration::from_millis(500);
const MOST_LULLS: usize = 20;
const REHEARSALS: usize = 500;

type Recipe = Vec<String>;

pub struct Templates {
    /// The modules of `--preload`, each with its package.
    preloaded: Vec<(String, String)>,
    shelf: Mutex<Shelf>,
    wished: Notify,
    /// Each running call holds a clone.
    calls: Arc<()>,
}

#[derive(Default)]
struct Shelf {
    ready: Vec<Template>,
    /// The front one is being built.
    wishes: VecDeque<Recipe>,
    failed: HashSet<Recipe>,
}

struct Template {
    recipe: Recipe,
    worker: Arc<tokio::sync::Mutex<Worker>>,
    last_used: Instant,
}

impl Templates {
    pub fn new(preload: &[String]) -> anyhow::Result<Self> {
        let resolve = |name: &String| {
            let known = catalogue::provider(imports::top(name)).map(|package| (name.clone(), package.into()));
            let (module, package) = known.unwrap_or_else(|| match catalogue::module_of(name) {
                Some(module) => (module.into(), name.clone()),
                None => (name.replace('-', "_"), imports::top(name).into()),
            });
            ensure!(
                imports::is_module_name(&module),
                "--preload {name}: give modules or packages without versions, such as pandas,matplotlib.pyplot"
            );
            Ok((module, package))
        };
        let preloaded = preload.iter().filter(|name| !name.is_empty()).map(resolve).collect::<anyhow::Result<_>>()?;
        Ok(Self { preloaded, shelf: Mutex::default(), wished: Notify::new(), calls: Arc::default() })
    }

    /// Building keeps out of the way while this is held.
    pub fn call_in_progress(&self) -> Arc<()> {
        self.calls.clone()
    }

    /// The package of a top-level module that `--preload` names.
    pub fn provider(&self, name: &str) -> Option<&str> {
        self.preloaded.iter().find(|(module, _)| imports::top(module) == name).map(|(_, package)| package.as_str())
    }

    fn recipe(&self, modules: &[String]) -> Recipe {
        imports::recipe(modules, |name| self.provider(name).is_some())
    }

    /// Each module of `--preload` alone, and all together.
    fn standing_recipes(&self) -> Vec<Recipe> {
        let modules: Vec<_> = self.preloaded.iter().map(|(module, _)| module.clone()).collect();
        modules.chunks(1).chain([&modules[..]]).map(|modules| self.recipe(modules)).collect()
    }

    fn wish(&self, recipe: &[String]) {
        let mut shelf = self.shelf.lock();
        let mut known = shelf.ready.iter().map(|template| &template.recipe).chain(&shelf.wishes).chain(&shelf.failed);
        if !recipe.is_empty() && !known.any(|other| other == recipe) && shelf.wishes.len() < MOST_WISHES {
            shelf.wishes.push_back(recipe.to_vec());
            self.wished.notify_one();
        }
    }

    /// The template that is furthest along `recipe`.
    fn nearest(&self, recipe: &[String]) -> Option<Arc<tokio::sync::Mutex<Worker>>> {
        let mut shelf = self.shelf.lock();
        let fitting = shelf.ready.iter_mut().filter(|template| recipe.starts_with(&template.recipe));
        let template = fitting.max_by_key(|template| template.recipe.len())?;
        template.last_used = Instant::now();
        Some(template.worker.clone())
    }

    fn drop_unused(&self) {
        let (standing, mut shelf) = (self.standing_recipes(), self.shelf.lock());
        shelf.ready.sort_by_key(|template| std::cmp::Reverse(template.last_used));
        let mut places = 0..MOST_TEMPLATES;
        shelf.ready.retain(|template| {
            standing.contains(&template.recipe)
                || template.last_used.elapsed() < LONGEST_UNUSED && places.next().is_some()
        });
    }

    async fn lull(&self) {
        for _ in 0..MOST_LULLS {
            sleep(LULL).await;
            if Arc::strong_count(&self.calls) == 1 {
                return;
            }
        }
    }
}

impl Broker {
    /// A clean interpreter for a session whose first code is `source`.
    pub async fn worker_for(self: &Arc<Self>, source: &[u8]) -> anyhow::Result<Worker> {
        let recipe = self.templates.recipe(&imports::leading(source));
        // Cells differ most in their later imports, so the first one gets a template of its own.
        self.templates.wish(&recipe[..recipe.len().min(1)]);
        self.templates.wish(&recipe);
        self.fork_nearest(&recipe).await
    }

    async fn fork_nearest(self: &Arc<Self>, recipe: &[String]) -> anyhow::Result<Worker> {
        while let Some(template) = self.templates.nearest(recipe) {
            // A fork that was ordered must be seen through, even if this caller gives up.
            let parent = template.clone();
            match tokio::spawn(async move { parent.lock().await.fork().await }).await? {
                Ok(worker) => return Ok(worker),
                Err(error) => tracing::warn!("dropping a template that failed: {error:#}"),
            }
            self.templates.shelf.lock().ready.retain(|other| !Arc::ptr_eq(&other.worker, &template));
        }
        self.worker().await
    }

    /// Builds templates for as long as the server runs.
    pub async fn keep_templates(self: Arc<Self>) {
        if let Err(error) = self.worker().await {
            tracing::error!("{error:#}");
        }
        let templates = &self.templates;
        templates.standing_recipes().iter().for_each(|recipe| templates.wish(recipe));
        if !self.nursery.forks() {
            if !templates.preloaded.is_empty() {
                tracing::warn!("--preload has no effect where sessions cannot be forked");
            }
            return;
        }
        loop {
            tokio::select! {
                biased;
                () = self.nursery.booted_cold() => {
                    // No longer, since until then each new session optimises for itself.
                    sleep(LULL).await;
                    match self.build_base().await {
                        Ok(worker) => {
                            self.nursery.promote(worker.process).await;
                            tracing::info!("the template is warm");
                        }
                        Err(error) => tracing::warn!("the template stays cold: {error:#}"),
                    }
                }
                () = templates.wished.notified() => self.grant_wishes().await,
                () = sleep(LONGEST_UNUSED / 10) => templates.shelf.lock().failed.clear(),
            }
            templates.drop_unused();
        }
    }

    async fn grant_wishes(self: &Arc<Self>) {
        let templates = &self.templates;
        while let Some(recipe) = { templates.shelf.lock().wishes.front().cloned() } {
            templates.lull().await;
            let built = self.build(&recipe).await;
            // The rest of a module's name is a session's text, which the log must not hold.
            let names = recipe.iter().filter(|step| !step.contains('.')).cloned().collect::<Vec<_>>().join(", ");
            let mut shelf = templates.shelf.lock();
            shelf.wishes.pop_front();
            match built {
                Ok(worker) => {
                    tracing::info!("a template is ready for {names}");
                    shelf.ready.push(Template { recipe, worker: Arc::new(worker.into()), last_used: Instant::now() });
                }
                Err(error) => {
                    match templates.standing_recipes().contains(&recipe) {
                        true => tracing::warn!("cannot preload {names}: {error:#}"),
                        false => tracing::info!("no template can be made for {names}"),
                    }
                    shelf.failed.insert(recipe);
                }
            }
            drop(shelf);
            templates.drop_unused();
        }
    }

    async fn build(self: &Arc<Self>, recipe: &[String]) -> anyhow::Result<Worker> {
        let mut worker = self.fork_nearest(recipe).await?;
        worker.perform(Task::Warm { modules: recipe.to_vec() }, Bytes::new()).await?;
        Ok(worker)
    }

    /// The template that the others are built on.
    async fn build_base(self: &Arc<Self>) -> anyhow::Result<Worker> {
        let mut worker = self.build(&[]).await?;
        // V8 optimises the cell runner's JavaScript only after many calls.
        for _ in 0..REHEARSALS {
            worker.process.send(&Order::Task(Task::Rehearsal), Bytes::new());
            worker.perform(Task::Pause, Bytes::new()).await?;
        }
        Ok(worker)
    }
}
