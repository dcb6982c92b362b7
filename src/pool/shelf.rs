//! The templates that have made imports: those that are ready, wished for, or impossible.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Worker;
use super::recipe::Recipe;

/// Those of `--preload` do not count, and are never dropped.
const MOST_TEMPLATES: usize = 6;
const MOST_WISHES: usize = 16;
pub const LONGEST_UNUSED: Duration = Duration::from_secs(30 * 60);

/// A template's worker. It is locked while it forks.
pub type Parent = Arc<Mutex<Worker>>;

#[derive(Default)]
pub struct Shelf {
    ready: Vec<Template>,
    /// The front one is being built.
    wishes: VecDeque<Recipe>,
    failed: HashSet<Recipe>,
}

struct Template {
    recipe: Recipe,
    worker: Parent,
    last_used: Instant,
}

impl Shelf {
    /// Asks for a template. False if there is no need or no room to.
    pub fn wish(&mut self, recipe: &[String]) -> bool {
        let mut known = self.ready.iter().map(|template| &template.recipe).chain(&self.wishes).chain(&self.failed);
        let is_new = !recipe.is_empty() && !known.any(|other| other == recipe) && self.wishes.len() < MOST_WISHES;
        if is_new {
            self.wishes.push_back(recipe.to_vec());
        }
        is_new
    }

    pub fn next_wish(&self) -> Option<Recipe> {
        self.wishes.front().cloned()
    }

    /// Ends the next wish with the template that was built for it, or with none if that failed.
    pub fn end_wish(&mut self, built: Option<Worker>) {
        let Some(recipe) = self.wishes.pop_front() else { return };
        match built {
            Some(worker) => {
                self.ready.push(Template { recipe, worker: Arc::new(worker.into()), last_used: Instant::now() });
            }
            None => {
                self.failed.insert(recipe);
            }
        }
    }

    /// Lets the templates that could not be built be wished for again.
    pub fn forget_failures(&mut self) {
        self.failed.clear();
    }

    /// The template that is furthest along `recipe`.
    pub fn nearest(&mut self, recipe: &[String]) -> Option<Parent> {
        let fitting = self.ready.iter_mut().filter(|template| recipe.starts_with(&template.recipe));
        let template = fitting.max_by_key(|template| template.recipe.len())?;
        template.last_used = Instant::now();
        Some(template.worker.clone())
    }

    pub fn remove(&mut self, worker: &Parent) {
        self.ready.retain(|template| !Arc::ptr_eq(&template.worker, worker));
    }

    /// Keeps the `standing` templates, and the most recently used of the others.
    pub fn drop_unused(&mut self, standing: &[Recipe]) {
        let (kept, mut others): (Vec<_>, Vec<_>) =
            self.ready.drain(..).partition(|template| standing.contains(&template.recipe));
        others.retain(|template| template.last_used.elapsed() < LONGEST_UNUSED);
        others.sort_by_key(|template| std::cmp::Reverse(template.last_used));
        others.truncate(MOST_TEMPLATES);
        self.ready = kept.into_iter().chain(others).collect();
    }
}
