//! What the server has in memory for sessions that begin with imports, and what it has been asked to make.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::image_cache::CachedImage;
use super::import_set::ImportSet;
use crate::pool::worker::CodeWorker;

/// Those of `--preload` do not count, and are never dropped.
const MAX_TEMPLATES: usize = 6;
const MAX_BUILD_REQUESTS: usize = 16;
pub const MAX_UNUSED: Duration = Duration::from_secs(30 * 60);

/// A template's worker. It is locked while it forks.
pub type TemplateWorker = Arc<Mutex<CodeWorker>>;

#[derive(Default)]
pub struct TemplateCache {
    ready: Vec<Template>,
    /// The front one is being granted.
    requests: VecDeque<BuildRequest>,
    /// Those that could not be built, or would add nothing to another.
    declined: HashSet<ImportSet>,
    /// Those whose image in the cache is damaged, out of date or too large for this server.
    pub unusable: HashSet<ImportSet>,
}

#[derive(Clone)]
pub struct Template {
    pub cached: Arc<CachedImage>,
    /// With none, each session restores the image for itself.
    pub parent: Option<TemplateWorker>,
    last_used: Instant,
}

#[derive(Clone, PartialEq)]
pub struct BuildRequest {
    pub import_set: ImportSet,
    pub target: BuildTarget,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BuildTarget {
    /// An image in the cache.
    Image,
    /// That, and a place on the shelf.
    Template,
}

impl TemplateCache {
    /// False if there is no need or no room for the wish.
    pub fn request(&mut self, request: BuildRequest) -> bool {
        let is_built = |template: &Template| template.cached.import_set == request.import_set;
        let is_known = self.ready.iter().any(is_built) || self.requests.contains(&request);
        let is_new = !is_known && !request.import_set.is_empty() && !self.declined.contains(&request.import_set);
        let is_taken = is_new && self.requests.len() < MAX_BUILD_REQUESTS;
        if is_taken {
            self.requests.push_back(request);
        }
        is_taken
    }

    pub fn next_request(&self) -> Option<BuildRequest> {
        self.requests.front().cloned()
    }

    pub fn end_request(&mut self) {
        self.requests.pop_front();
    }

    pub fn decline(&mut self, import_set: ImportSet) {
        self.declined.insert(import_set);
    }

    /// Lets what could not be built or restored be tried again.
    pub fn forget_failures(&mut self) {
        self.declined.clear();
        self.unusable.clear();
    }

    /// Replaces any template with the same recipe.
    pub fn put(&mut self, cached: Arc<CachedImage>, worker: Option<CodeWorker>) {
        self.remove(&cached.import_set);
        let parent = worker.map(|worker| Arc::new(worker.into()));
        self.ready.push(Template { cached, parent, last_used: Instant::now() });
    }

    /// Of the templates that `fit`, the one that has made the most imports.
    pub fn best(&mut self, fits: impl Fn(&ImportSet) -> bool) -> Option<Template> {
        let fitting = self.ready.iter_mut().filter(|template| fits(&template.cached.import_set));
        let template = fitting.max_by_key(|template| template.cached.import_set.len())?;
        template.last_used = Instant::now();
        Some(template.clone())
    }

    pub fn images(&self) -> Vec<Arc<CachedImage>> {
        self.ready.iter().map(|template| template.cached.clone()).collect()
    }

    pub fn remove(&mut self, import_set: &ImportSet) {
        self.ready.retain(|template| template.cached.import_set != *import_set);
    }

    /// Keeps the `standing` templates, and the most recently used of the others.
    pub fn drop_unused(&mut self, standing: &[ImportSet]) {
        let (kept, mut others): (Vec<_>, Vec<_>) =
            self.ready.drain(..).partition(|template| standing.contains(&template.cached.import_set));
        others.retain(|template| template.last_used.elapsed() < MAX_UNUSED);
        others.sort_by_key(|template| std::cmp::Reverse(template.last_used));
        others.truncate(MAX_TEMPLATES);
        self.ready = kept.into_iter().chain(others).collect();
    }
}
