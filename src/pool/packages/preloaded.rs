//! What `--preload` names.

use anyhow::ensure;

use super::leading_imports::{is_module_name, top};
use crate::broker::packages::catalogue;

#[derive(Clone)]
pub struct Preloaded(Vec<Entry>);

#[derive(Clone)]
struct Entry {
    module: String,
    package: String,
}

impl Preloaded {
    /// Each name is that of a module or of a package.
    pub fn new(names: &[String]) -> anyhow::Result<Self> {
        let entries = names.iter().filter(|name| !name.is_empty()).map(|name| Entry::new(name));
        entries.collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn modules(&self) -> Vec<String> {
        self.0.iter().map(|entry| entry.module.clone()).collect()
    }

    /// The package of a top-level module, if that is preloaded.
    pub fn provider(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|entry| top(&entry.module) == name).map(|entry| entry.package.as_str())
    }
}

impl Entry {
    fn new(name: &str) -> anyhow::Result<Self> {
        let entry = match (catalogue::provider(top(name)), catalogue::module_of(name)) {
            (Some(package), _) => Self { module: name.into(), package: package.into() },
            (None, Some(module)) => Self { module: module.into(), package: name.into() },
            (None, None) => Self { module: name.replace('-', "_"), package: top(name).into() },
        };
        ensure!(
            is_module_name(&entry.module),
            "--preload {name}: give modules or packages without versions, such as pandas,matplotlib.pyplot"
        );
        Ok(entry)
    }
}
