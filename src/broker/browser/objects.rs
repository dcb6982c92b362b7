//! The tree of objects (browsers, contexts, pages and so on) that Playwright's driver has announced. message_filter.rs
//! looks up the target of each call here, so a guest cannot misstate an object's type.

use std::collections::{HashMap, HashSet};

use url::Url;

pub struct DriverObject {
    /// The object's type in Playwright's protocol, such as `Page`.
    pub kind: String,
    /// For a `BrowserType`: `chromium`, `firefox` or `webkit`.
    pub name: Option<String>,
    /// For a `BrowserContext`: its `baseURL` option.
    pub base_url: Option<Url>,
    parent: Option<String>,
    children: HashSet<String>,
}

pub struct DriverObjects {
    by_guid: HashMap<String, DriverObject>,
    counts: HashMap<String, usize>,
}

impl DriverObjects {
    pub fn new() -> Self {
        let mut objects = Self { by_guid: HashMap::new(), counts: HashMap::new() };
        objects.create(None, "", "Root");
        objects
    }

    pub fn get(&self, guid: &str) -> Option<&DriverObject> {
        self.by_guid.get(guid)
    }

    pub fn count(&self, kind: &str) -> usize {
        self.counts.get(kind).copied().unwrap_or_default()
    }

    /// Returns the base URL of the context to which the object belongs.
    pub fn base_url(&self, guid: &str) -> Option<&Url> {
        let mut ancestors = std::iter::successors(self.get(guid), |object| self.get(object.parent.as_ref()?));
        ancestors.find_map(|object| object.base_url.as_ref())
    }

    pub fn create(&mut self, parent: Option<&str>, guid: &str, kind: &str) -> &mut DriverObject {
        if let Some(parent) = parent.and_then(|parent| self.by_guid.get_mut(parent)) {
            parent.children.insert(guid.into());
        }
        *self.counts.entry(kind.into()).or_default() += 1;
        let parent = parent.map(String::from);
        let object = DriverObject { kind: kind.into(), name: None, base_url: None, parent, children: HashSet::new() };
        self.by_guid.entry(guid.into()).insert_entry(object).into_mut()
    }

    /// Moves the object `guid` below `parent`.
    pub fn adopt(&mut self, parent: &str, guid: &str) {
        self.detach(guid);
        if let [Some(adopter), Some(child)] = self.by_guid.get_disjoint_mut([parent, guid]) {
            adopter.children.insert(guid.into());
            child.parent = Some(parent.into());
        }
    }

    /// Removes the object and all its descendants.
    pub fn dispose(&mut self, guid: &str) {
        self.detach(guid);
        let mut pending = vec![guid.to_owned()];
        while let Some(guid) = pending.pop() {
            if let Some(object) = self.by_guid.remove(&guid) {
                self.counts.entry(object.kind).and_modify(|count| *count -= 1);
                pending.extend(object.children);
            }
        }
    }

    fn detach(&mut self, guid: &str) {
        let parent = self.by_guid.get_mut(guid).and_then(|object| object.parent.take());
        if let Some(parent) = parent.and_then(|parent| self.by_guid.get_mut(&parent)) {
            parent.children.remove(guid);
        }
    }
}
