//! Gives each session an interpreter that has made as many of its first imports as any has: a fork of a template, or
//! one restored from an image. Asks for those that are missing, which `builder.rs` makes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::opening::{Opening, top};
use super::recipe::Recipe;
use super::shelf::{Form, Shelf, Template, Wish};
use super::stockroom::{Stock, Stockroom};
use super::{Installer, Preloaded, Worker};
use crate::broker::Downloads;
use crate::broker::packages::catalogue;
use crate::image::Image;
use crate::process::Shortage;
use crate::wire::Role;

/// How long a session waits to learn that an image is up to date. An ordinary import would at least show its progress.
const CHECKING_PATIENCE: Duration = Duration::from_secs(10);

pub struct Templates {
    pub(super) installer: Arc<Installer>,
    pub(super) preloaded: Preloaded,
    /// None if this server's imports could differ from another's, so that it must share no images.
    pub(super) stockroom: Option<Stockroom>,
    pub(super) shelf: Mutex<Shelf>,
    pub(super) wished: Notify,
    pub(super) calls_in_progress: TaskTracker,
}

impl Templates {
    pub(super) fn new(installer: Arc<Installer>, preloaded: Preloaded, stockroom: Option<Stockroom>) -> Self {
        let (shelf, wished, calls_in_progress) = Default::default();
        Self { installer, preloaded, stockroom, shelf, wished, calls_in_progress }
    }

    /// Counts a call as in progress for as long as the result is kept. Building keeps out of its way.
    pub fn count_call(&self) -> TaskTrackerToken {
        self.calls_in_progress.token()
    }

    pub fn calls_in_progress(&self) -> usize {
        self.calls_in_progress.len()
    }

    pub fn read_opening(&self, source: &[u8]) -> Opening {
        Opening::read(source, |name| self.is_package(name) || self.installer.broker.packages.is_standard(name))
    }

    /// A clean interpreter for a session that begins by importing `modules`.
    pub async fn worker_for(&self, modules: &[String]) -> anyhow::Result<Worker> {
        let wanted = self.recipe(modules);
        self.wish_for_session(modules, &wanted);
        let found = if wanted.is_empty() { None } else { self.session_from(|made| made.leads_to(&wanted)).await };
        match found {
            Some(worker) => Ok(worker),
            None => self.installer.worker(Role::Session).await,
        }
    }

    /// For a session that has only imported `done`, and now imports `next`: a clean interpreter that is further on.
    pub async fn worker_further_on(&self, done: &[String], next: &[String]) -> Option<Worker> {
        let modules = [done, next].concat();
        let (reached, wanted) = (self.recipe(done), self.recipe(&modules));
        // Where a mount can stand in for a module, importing it again may not be harmless.
        if reached == wanted || self.stockroom.is_none() {
            return None;
        }
        self.wish_for_session(&modules, &wanted);
        self.session_from(|made| *made != reached && reached.leads_to(made) && made.leads_to(&wanted)).await
    }

    fn is_package(&self, name: &str) -> bool {
        catalogue::provider(name).is_some() || self.preloaded.provider(name).is_some()
    }

    pub(super) fn recipe(&self, modules: &[String]) -> Recipe {
        Recipe::new(modules.iter().map(String::as_str).filter(|module| self.is_package(top(module))))
    }

    fn wish_for_session(&self, modules: &[String], wanted: &Recipe) {
        // Cells differ most in their later imports and their submodules, so what is left without those gets an image.
        let first = Recipe::new(modules.iter().map(|module| top(module)).find(|name| self.is_package(name)));
        for part in [first, wanted.core()].into_iter().filter(|part| part != wanted) {
            self.wish(part, Form::Image);
        }
        self.wish(wanted.clone(), Form::Template);
    }

    pub(super) fn wish(&self, recipe: Recipe, form: Form) {
        if self.shelf.lock().wish(Wish { recipe, form }) {
            self.wished.notify_one();
        }
    }

    async fn session_from(&self, fits: impl Fn(&Recipe) -> bool) -> Option<Worker> {
        let (worker, stock) = self.furthest(fits, Role::Session).await?;
        self.stockroom.iter().for_each(|stockroom| stockroom.count_use(&stock.recipe));
        Some(worker)
    }

    /// A worker from the template or image that has made the most imports, of those that `fit`.
    pub(super) async fn furthest(&self, fits: impl Fn(&Recipe) -> bool, role: Role) -> Option<(Worker, Arc<Stock>)> {
        let cached = self.cached_recipes().await;
        loop {
            let (template, recipe) = {
                let mut shelf = self.shelf.lock();
                let usable = cached.iter().filter(|recipe| fits(recipe) && !shelf.unusable.contains(recipe));
                let recipe = usable.max_by_key(|recipe| recipe.len());
                let is_as_far = |made: &Recipe| recipe.is_none_or(|recipe| made.len() >= recipe.len());
                (shelf.best(|made| fits(made) && is_as_far(made)), recipe)
            };
            if let Some(template) = template {
                match self.copy_template(&template, role).await {
                    Ok(worker) => return Some((worker, template.stock)),
                    Err(error) if error.is::<Shortage>() => return None,
                    Err(error) => tracing::warn!("dropping a template that failed: {error:#}"),
                }
                self.shelf.lock().remove(&template.stock.recipe);
            } else {
                let recipe = recipe?;
                match self.restore_cached(recipe, role).await {
                    Ok(found) => return Some(found),
                    Err(error) => tracing::info!("not using the image for {}: {error:#}", recipe.top_names()),
                }
                self.shelf.lock().unusable.insert(recipe.clone());
            }
        }
    }

    /// The most used comes first.
    pub(super) async fn cached_recipes(&self) -> Vec<Recipe> {
        match &self.stockroom {
            Some(stockroom) => stockroom.recipes().await,
            None => Vec::new(),
        }
    }

    /// The image of a template, if one has that id.
    pub(super) fn image_with_id(&self, id: &str) -> Option<Arc<Image>> {
        self.shelf.lock().stocks().into_iter().map(|stock| stock.image.clone()).find(|image| image.id() == id)
    }

    /// A session's worker that has loaded the libraries of `base`, if a template has.
    pub(super) async fn worker_on(&self, base: &Arc<Image>) -> Option<Worker> {
        let template = {
            let mut shelf = self.shelf.lock();
            let stock = shelf.stocks().into_iter().find(|stock| Arc::ptr_eq(&stock.image, base))?;
            shelf.best(|recipe| *recipe == stock.recipe).filter(|template| template.parent.is_some())?
        };
        self.copy_template(&template, Role::Session).await.ok()
    }

    async fn copy_template(&self, template: &Template, role: Role) -> anyhow::Result<Worker> {
        match template.parent.clone() {
            // A fork that was ordered must be seen through, even if this caller gives up.
            Some(parent) => tokio::spawn(async move { parent.lock().await.fork(role).await }).await?,
            None => self.restore(&template.stock, role).await,
        }
    }

    pub(super) async fn restore(&self, stock: &Stock, role: Role) -> anyhow::Result<Worker> {
        let mut worker = self.installer.worker(role).await?;
        worker.restore(&stock.image).await?;
        Ok(worker)
    }

    async fn restore_cached(&self, recipe: &Recipe, role: Role) -> anyhow::Result<(Worker, Arc<Stock>)> {
        let stockroom = self.stockroom.as_ref().context("images are not shared")?;
        let stock = stockroom.load(recipe).await.context("it is missing or damaged")?;
        // This also opens the image's wheels, whose files its sessions will ask for.
        let check = async {
            let is_current = self.installer.would_repeat(&stock.consultations, &Downloads::default());
            let is_current = tokio::time::timeout(CHECKING_PATIENCE, is_current);
            ensure!(
                is_current.await.context("its packages are slow to come")?,
                "an import would install other releases"
            );
            Ok(())
        };
        let (worker, ()) = tokio::try_join!(self.restore(&stock, role), check)?;
        Ok((worker, stock.into()))
    }
}
