//! Templates that have done ahead what a new session would wait for: V8's optimising, and imports.
//!
//! They are built in the background by clean workers. Only a module's name ever comes from a session.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::recipe::{self, Recipe};
use super::shelf::{LONGEST_UNUSED, Shelf};
use super::{Installer, Nursery, Preloaded, Worker};
use crate::config::Forking;
use crate::wire::{Order, Role, Task};

/// Building waits for a moment without calls, looking this often, but not for ever.
const LULL: Duration = Duration::from_millis(500);
const MOST_LULLS: usize = 20;
const REHEARSALS: usize = 500;

pub struct Templates {
    nursery: Arc<Nursery>,
    installer: Arc<Installer>,
    preloaded: Preloaded,
    shelf: Mutex<Shelf>,
    wished: Notify,
    calls_in_progress: TaskTracker,
}

impl Templates {
    pub(super) fn new(nursery: Arc<Nursery>, installer: Arc<Installer>, preloaded: Preloaded) -> Self {
        let (shelf, wished, calls_in_progress) = Default::default();
        Self { nursery, installer, preloaded, shelf, wished, calls_in_progress }
    }

    /// Counts a call as in progress for as long as the result is kept. Building keeps out of its way.
    pub fn count_call(&self) -> TaskTrackerToken {
        self.calls_in_progress.token()
    }

    /// A clean interpreter for a session whose first code is `source`.
    pub async fn worker_for(&self, source: &[u8]) -> anyhow::Result<Worker> {
        let recipe = self.recipe(&recipe::leading(source));
        // Cells differ most in their later imports, so the first one gets a template of its own.
        if let Some(first) = recipe.get(..1) {
            self.wish(first);
        }
        self.wish(&recipe);
        self.fork_nearest(&recipe, Role::Session).await
    }

    /// Builds templates for as long as the server runs.
    pub async fn keep_building(&self) {
        // This boots the first template before any session asks for one.
        if let Err(error) = self.installer.worker(Role::Session).await {
            tracing::error!("{error:#}");
        }
        if self.nursery.forking() == Forking::Off {
            if !self.preloaded.modules().is_empty() {
                tracing::warn!("--preload has no effect where sessions cannot be forked");
            }
            return;
        }
        self.standing_recipes().iter().for_each(|recipe| self.wish(recipe));
        loop {
            tokio::select! {
                biased;
                () = self.nursery.booted_cold() => self.warm_the_base().await,
                () = self.wished.notified() => self.grant_wishes().await,
                () = sleep(LONGEST_UNUSED / 10) => self.shelf.lock().forget_failures(),
            }
            self.drop_unused();
        }
    }

    fn recipe(&self, modules: &[String]) -> Recipe {
        recipe::recipe(modules, |name| self.preloaded.provider(name).is_some())
    }

    /// Each module of `--preload` alone, and all together.
    fn standing_recipes(&self) -> Vec<Recipe> {
        let modules = self.preloaded.modules();
        modules.chunks(1).chain([&modules[..]]).map(|modules| self.recipe(modules)).collect()
    }

    fn wish(&self, recipe: &[String]) {
        if self.shelf.lock().wish(recipe) {
            self.wished.notify_one();
        }
    }

    fn drop_unused(&self) {
        self.shelf.lock().drop_unused(&self.standing_recipes());
    }

    async fn fork_nearest(&self, recipe: &[String], role: Role) -> anyhow::Result<Worker> {
        loop {
            let Some(template) = self.shelf.lock().nearest(recipe) else { break };
            // A fork that was ordered must be seen through, even if this caller gives up.
            let parent = template.clone();
            match tokio::spawn(async move { parent.lock().await.fork(role).await }).await? {
                Ok(worker) => return Ok(worker),
                Err(error) => tracing::warn!("dropping a template that failed: {error:#}"),
            }
            self.shelf.lock().remove(&template);
        }
        self.installer.worker(role).await
    }

    async fn wait_for_lull(&self) {
        for _ in 0..MOST_LULLS {
            sleep(LULL).await;
            if self.calls_in_progress.is_empty() {
                return;
            }
        }
    }

    async fn grant_wishes(&self) {
        loop {
            let Some(recipe) = self.shelf.lock().next_wish() else { return };
            self.wait_for_lull().await;
            let built = self.build(&recipe).await;
            // The rest of a module's name is a session's text, which the log must not hold.
            let names = recipe.iter().filter(|step| !step.contains('.')).cloned().collect::<Vec<_>>().join(", ");
            match &built {
                Ok(_) => tracing::info!("a template is ready for {names}"),
                Err(error) if self.standing_recipes().contains(&recipe) => {
                    tracing::warn!("cannot preload {names}: {error:#}");
                }
                Err(_) => tracing::info!("no template can be made for {names}"),
            }
            self.shelf.lock().end_wish(built.ok());
            self.drop_unused();
        }
    }

    async fn build(&self, recipe: &[String]) -> anyhow::Result<Worker> {
        let mut worker = self.fork_nearest(recipe, Role::Template).await?;
        worker.perform(Task::Warm { modules: recipe.to_vec() }, Bytes::new()).await?;
        Ok(worker)
    }

    /// Replaces the template that the others are built on with one in which V8 has optimised the interpreter.
    async fn warm_the_base(&self) {
        // Wait only briefly: until the template is warm, every new session pays for optimising.
        sleep(LULL).await;
        match self.build_base().await {
            Ok(worker) => {
                self.nursery.promote(worker.process).await;
                tracing::info!("the template is warm");
            }
            Err(error) => tracing::warn!("the template stays cold: {error:#}"),
        }
    }

    async fn build_base(&self) -> anyhow::Result<Worker> {
        let mut worker = self.build(&[]).await?;
        // V8 optimises the cell runner's JavaScript only after many calls.
        for _ in 0..REHEARSALS {
            worker.process.send(&Order::Task(Task::Rehearsal), Bytes::new());
            worker.perform(Task::Pause, Bytes::new()).await?;
        }
        Ok(worker)
    }
}
