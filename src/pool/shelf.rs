//! What the server has in memory for sessions that begin with imports, and what it has been asked to make.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Worker;
use super::recipe::Recipe;
use super::stockroom::Stock;

/// Those of `--preload` do not count, and are never dropped.
const MOST_TEMPLATES: usize = 6;
const MOST_WISHES: usize = 16;
pub const LONGEST_UNUSED: Duration = Duration::from_secs(30 * 60);

/// A template's worker. It is locked while it forks.
pub type Parent = Arc<Mutex<Worker>>;

#[derive(Default)]
pub struct Shelf {
    ready: Vec<Template>,
    /// The front one is being granted.
    wishes: VecDeque<Wish>,
    /// Those that could not be built, or would add nothing to another.
    declined: HashSet<Recipe>,
    /// Those whose image in the cache is damaged, out of date or too large for this server.
    pub unusable: HashSet<Recipe>,
}

#[derive(Clone)]
pub struct Template {
    pub stock: Arc<Stock>,
    /// With none, each session restores the image for itself.
    pub parent: Option<Parent>,
    last_used: Instant,
}

#[derive(Clone, PartialEq)]
pub struct Wish {
    pub recipe: Recipe,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// An image in the cache.
    Image,
    /// That, and a place on the shelf.
    Template,
}

impl Shelf {
    /// False if there is no need or no room for the wish.
    pub fn wish(&mut self, wish: Wish) -> bool {
        let is_granted = |template: &Template| template.stock.recipe == wish.recipe;
        let is_known = self.ready.iter().any(is_granted) || self.wishes.contains(&wish);
        let is_new = !is_known && !wish.recipe.is_empty() && !self.declined.contains(&wish.recipe);
        let is_taken = is_new && self.wishes.len() < MOST_WISHES;
        if is_taken {
            self.wishes.push_back(wish);
        }
        is_taken
    }

    pub fn next_wish(&self) -> Option<Wish> {
        self.wishes.front().cloned()
    }

    pub fn end_wish(&mut self) {
        self.wishes.pop_front();
    }

    pub fn decline(&mut self, recipe: Recipe) {
        self.declined.insert(recipe);
    }

    /// Lets what could not be built or restored be tried again.
    pub fn forget_failures(&mut self) {
        self.declined.clear();
        self.unusable.clear();
    }

    /// Replaces any template with the same recipe.
    pub fn put(&mut self, stock: Arc<Stock>, worker: Option<Worker>) {
        self.remove(&stock.recipe);
        let parent = worker.map(|worker| Arc::new(worker.into()));
        self.ready.push(Template { stock, parent, last_used: Instant::now() });
    }

    /// Of the templates that `fit`, the one that has made the most imports.
    pub fn best(&mut self, fits: impl Fn(&Recipe) -> bool) -> Option<Template> {
        let fitting = self.ready.iter_mut().filter(|template| fits(&template.stock.recipe));
        let template = fitting.max_by_key(|template| template.stock.recipe.len())?;
        template.last_used = Instant::now();
        Some(template.clone())
    }

    pub fn stocks(&self) -> Vec<Arc<Stock>> {
        self.ready.iter().map(|template| template.stock.clone()).collect()
    }

    pub fn remove(&mut self, recipe: &Recipe) {
        self.ready.retain(|template| template.stock.recipe != *recipe);
    }

    /// Keeps the `standing` templates, and the most recently used of the others.
    pub fn drop_unused(&mut self, standing: &[Recipe]) {
        let (kept, mut others): (Vec<_>, Vec<_>) =
            self.ready.drain(..).partition(|template| standing.contains(&template.stock.recipe));
        others.retain(|template| template.last_used.elapsed() < LONGEST_UNUSED);
        others.sort_by_key(|template| std::cmp::Reverse(template.last_used));
        others.truncate(MOST_TEMPLATES);
        self.ready = kept.into_iter().chain(others).collect();
    }
}
