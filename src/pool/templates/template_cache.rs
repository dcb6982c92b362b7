//! The templates that the server has in memory, and the queue of requests to build more. A template is an interpreter
//! that has made some imports but run no user's code. `selection.rs` looks templates up and queues requests, and
//! `builder.rs` serves the queue.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::image_cache::CachedImage;
use super::import_set::ImportSet;
use crate::pool::worker::CodeWorker;

/// The limit on templates. The templates of `--preload` do not count, and are never dropped.
const MAX_TEMPLATES: usize = 6;
const MAX_BUILD_REQUESTS: usize = 16;
/// A template that has not been used for this long is dropped.
pub const TEMPLATE_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A template's worker. The lock is held while the worker forks.
pub type TemplateWorker = Arc<Mutex<CodeWorker>>;

#[derive(Default)]
pub struct TemplateCache {
    ready: Vec<Template>,
    /// The queue. The request at the front stays there while it is built.
    requests: VecDeque<BuildRequest>,
    /// The import sets that could not be built, or that would add nothing to another.
    declined: HashSet<ImportSet>,
    /// The import sets whose image in the cache is damaged, out of date or too large for this server.
    pub unusable: HashSet<ImportSet>,
}

#[derive(Clone)]
pub struct Template {
    pub cached: Arc<CachedImage>,
    /// The worker to fork. `None` where there is no forking: each session then restores the image for itself.
    pub worker: Option<TemplateWorker>,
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
    /// An image in the cache, and a template in memory.
    Template,
}

impl TemplateCache {
    /// Queues `request`. Returns false if the request is needless or the queue is full.
    pub fn request(&mut self, request: BuildRequest) -> bool {
        let is_built = |template: &Template| template.cached.import_set == request.import_set;
        let is_known = self.ready.iter().any(is_built) || self.requests.contains(&request);
        let is_new = !is_known && !request.import_set.is_empty() && !self.declined.contains(&request.import_set);
        let is_queued = is_new && self.requests.len() < MAX_BUILD_REQUESTS;
        if is_queued {
            self.requests.push_back(request);
        }
        is_queued
    }

    /// Returns the oldest request, which stays queued until [`Self::end_request`].
    pub fn next_request(&self) -> Option<BuildRequest> {
        self.requests.front().cloned()
    }

    pub fn end_request(&mut self) {
        self.requests.pop_front();
    }

    /// Refuses requests for `import_set` until [`Self::forget_failures`].
    pub fn decline(&mut self, import_set: ImportSet) {
        self.declined.insert(import_set);
    }

    /// Lets what could not be built or restored be tried again.
    pub fn forget_failures(&mut self) {
        self.declined.clear();
        self.unusable.clear();
    }

    /// Adds a template, in place of any with the same import set.
    pub fn put(&mut self, cached: Arc<CachedImage>, worker: Option<CodeWorker>) {
        self.remove(&cached.import_set);
        let worker = worker.map(|worker| Arc::new(worker.into()));
        self.ready.push(Template { cached, worker, last_used: Instant::now() });
    }

    /// Returns the template that has made the most imports, among those that `fits` accepts, and marks it as used.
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

    /// Keeps the templates of the `pinned` import sets, and the most recently used of the others.
    pub fn drop_unused(&mut self, pinned: &[ImportSet]) {
        let (kept, mut others): (Vec<_>, Vec<_>) =
            self.ready.drain(..).partition(|template| pinned.contains(&template.cached.import_set));
        others.retain(|template| template.last_used.elapsed() < TEMPLATE_IDLE_TIMEOUT);
        others.sort_by_key(|template| std::cmp::Reverse(template.last_used));
        others.truncate(MAX_TEMPLATES);
        self.ready = kept.into_iter().chain(others).collect();
    }
}
