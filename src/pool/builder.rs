//! Does ahead, with clean workers, what a new session would wait for: V8's optimising, and imports.
//!
//! Only a module's name ever comes from a session.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use tokio::time::sleep;

use super::recipe::Recipe;
use super::shelf::{Form, LONGEST_UNUSED, Wish};
use super::stockroom::Stock;
use super::{Nursery, Templates, Worker};
use crate::broker::packages::catalogue;
use crate::cache::Cache;
use crate::image::Image;
use crate::wire::{Order, Role, Task};

/// Building waits for a moment without calls, looking this often, but not for ever.
const LULL: Duration = Duration::from_millis(500);
const MOST_LULLS: usize = 20;
const REHEARSALS: usize = 500;
/// How many of the cache's most used images become templates when the server starts.
const FAVOURITES: usize = 2;

pub struct Builder {
    pub(super) nursery: Arc<Nursery>,
    pub(super) templates: Arc<Templates>,
    pub(super) cache: Cache,
    pub(super) max_memory: u64,
    pub(super) warms_up: bool,
}

impl Builder {
    /// Builds for as long as the server runs.
    pub async fn keep_building(&self) {
        let templates = &self.templates;
        if let Err(error) = self.nursery.prepare().await {
            tracing::error!("{error:#}");
        }
        let mut recipes = templates.cached_recipes().await;
        recipes.truncate(if self.warms_up { FAVOURITES } else { 0 });
        // A first call would wait longest for the largest of them, so that comes even before the warming of the base.
        if let Some(largest) = recipes.iter().rev().max_by_key(|recipe| recipe.len()) {
            templates.wish(largest.clone(), Form::Template);
            self.grant_next_wish().await;
        }
        self.standing_recipes().into_iter().chain(recipes).for_each(|recipe| templates.wish(recipe, Form::Template));
        loop {
            tokio::select! {
                biased;
                () = self.nursery.booted_cold(), if self.warms_up => self.warm_the_base().await,
                () = templates.wished.notified() => self.grant_wishes().await,
                () = sleep(LONGEST_UNUSED / 10) => templates.shelf.lock().forget_failures(),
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
        let mut recipes: Vec<_> = modules.iter().map(|&module| Recipe::new([module])).collect();
        recipes.extend((2..=in_any_order.len()).map(|count| Recipe::new(in_any_order[..count].iter().copied())));
        recipes.sort_by_cached_key(|recipe| (recipe.len(), recipe.top_names()));
        recipes.dedup();
        for recipe in recipes.into_iter().filter(|recipe| !recipe.is_empty()) {
            if let Err(error) = self.build(&recipe).await {
                tracing::warn!("no image was made for {}: {error:#}", recipe.top_names());
            }
        }
    }

    /// Each module of `--preload` alone, those that may be imported in any order together, and all together.
    fn standing_recipes(&self) -> Vec<Recipe> {
        let modules = self.templates.preloaded.modules();
        let all = self.templates.recipe(&modules);
        modules.chunks(1).map(|module| self.templates.recipe(module)).chain([all.core(), all]).collect()
    }

    fn drop_unused(&self) {
        self.templates.shelf.lock().drop_unused(&self.standing_recipes());
    }

    async fn wait_for_lull(&self) {
        for _ in 0..MOST_LULLS {
            if self.templates.calls_in_progress.is_empty() {
                return;
            }
            sleep(LULL).await;
        }
    }

    async fn grant_wishes(&self) {
        while self.grant_next_wish().await {}
    }

    /// False if there was none.
    async fn grant_next_wish(&self) -> bool {
        let Some(wish) = self.templates.shelf.lock().next_wish() else { return false };
        self.wait_for_lull().await;
        let names = wish.recipe.top_names();
        match self.grant(&wish).await {
            Ok(()) if wish.form == Form::Template => tracing::info!("a template is ready for {names}"),
            Ok(()) => {}
            Err(error) => {
                match self.standing_recipes().contains(&wish.recipe) {
                    true => tracing::warn!("cannot preload {names}: {error:#}"),
                    false => tracing::info!("no template can be made for {names}"),
                }
                self.templates.shelf.lock().decline(wish.recipe);
            }
        }
        self.templates.shelf.lock().end_wish();
        self.drop_unused();
        true
    }

    async fn grant(&self, Wish { recipe, form }: &Wish) -> anyhow::Result<()> {
        let templates = &self.templates;
        if *form == Form::Image {
            let is_cached = templates.cached_recipes().await.contains(recipe);
            let is_usable = is_cached && !templates.shelf.lock().unusable.contains(recipe);
            if is_usable || templates.stockroom.is_none() {
                return Ok(());
            }
        }
        let Some((stock, worker)) = self.build(recipe).await? else { return Ok(()) };
        if *form == Form::Image {
            return Ok(());
        }
        if !self.nursery.forks() {
            templates.shelf.lock().put(stock, None);
            return Ok(());
        }
        self.shelve(stock, worker).await
    }

    /// Makes a template of `worker`, in which the image has been restored, or with none, of a new one.
    async fn shelve(&self, stock: Arc<Stock>, worker: Option<Worker>) -> anyhow::Result<()> {
        // A new image is restored like any other, so that sessions are the same before and after a restart.
        let mut worker = match worker {
            Some(worker) => worker,
            None => self.templates.restore(&stock, Role::Template).await?,
        };
        warm(&mut worker, &stock.recipe).await?;
        tidy(&mut worker).await?;
        self.templates.shelf.lock().put(stock, Some(worker));
        Ok(())
    }

    /// The image for `recipe`, which is made if need be, and any worker that it was restored in meanwhile.
    /// If the rest of the recipe imports nothing, this is the image for its start, which may be none.
    async fn build(&self, recipe: &Recipe) -> anyhow::Result<Option<(Arc<Stock>, Option<Worker>)>> {
        let templates = &self.templates;
        let (mut worker, start) = match templates.furthest(|made| made.leads_to(recipe), Role::Template).await {
            Some((worker, stock)) if stock.recipe == *recipe => return Ok(Some((stock, Some(worker)))),
            Some((worker, stock)) => (worker, Some(stock)),
            None => (templates.installer.worker(Role::Template).await?, None),
        };
        worker.consultations = Some(start.as_ref().map(|stock| stock.consultations.clone()).unwrap_or_default());
        let has_imported = warm(&mut worker, recipe).await?;
        let consultations = worker.consultations.take().unwrap_or_default();
        if !has_imported {
            templates.shelf.lock().decline(recipe.clone());
            return Ok(start.map(|stock| (stock, Some(worker))));
        }

        let mut image = Image::clean(&self.cache).context("cannot make a file for its image")?;
        ensure!(worker.save(&mut image, self.max_memory).await?, "importing it keeps a file or a JavaScript object");
        let stock = Arc::new(Stock { recipe: recipe.clone(), image: image.into(), consultations });
        if let Some(stockroom) = &templates.stockroom {
            match stockroom.store(&stock).await {
                Ok(()) => drop(templates.shelf.lock().unusable.remove(recipe)),
                Err(error) => tracing::warn!("cannot keep the image for {} in the cache: {error}", recipe.top_names()),
            }
        }
        Ok(Some((stock, None)))
    }

    /// Replaces the template that the others are built on with one in which V8 has optimised the interpreter.
    async fn warm_the_base(&self) {
        // Wait only briefly: until the template is warm, every new session pays for optimising.
        sleep(LULL / 2).await;
        match self.build_base().await {
            Ok(worker) => {
                self.nursery.promote(worker).await;
                tracing::info!("the template is warm");
            }
            Err(error) => return tracing::warn!("the template stays cold: {error:#}"),
        }
        // Those that were built on the cold one lack its optimised code, which each of their sessions would make.
        let earlier = self.templates.shelf.lock().stocks();
        for stock in earlier {
            self.wait_for_lull().await;
            if let Err(error) = self.shelve(stock, None).await {
                tracing::warn!("a template stays cold: {error:#}");
            }
        }
    }

    async fn build_base(&self) -> anyhow::Result<Worker> {
        let mut worker = self.templates.installer.worker(Role::Template).await?;
        warm(&mut worker, &Recipe::default()).await?;
        // V8 optimises the cell runner's JavaScript only after many calls.
        for _ in 0..REHEARSALS {
            worker.rehearse().await?;
        }
        tidy(&mut worker).await?;
        Ok(worker)
    }
}

/// Frees the garbage of a template, whose pages every fork would otherwise have to account for.
async fn tidy(worker: &mut Worker) -> anyhow::Result<()> {
    worker.process.send(&Order::Tidy, Bytes::new());
    worker.rehearse().await
}

/// Has `worker` make the recipe's imports and exercise them. Returns whether any was new to it.
async fn warm(worker: &mut Worker, recipe: &Recipe) -> anyhow::Result<bool> {
    let task = Task::Warm { modules: recipe.steps().map(String::from).collect() };
    Ok(serde_json::from_slice(&worker.perform(task, Bytes::new()).await?)?)
}
