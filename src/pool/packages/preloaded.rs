//! The modules that `--preload` names, each with the package that provides it. `templates/builder.rs` keeps
//! interpreters ready that have imported them, and `installer.rs` looks up their packages.

use anyhow::ensure;

use super::leading_imports::{is_module_name, top_level};
use crate::broker::packages::catalogue;

#[derive(Clone)]
pub struct Preloaded(Vec<PreloadedModule>);

#[derive(Clone)]
struct PreloadedModule {
    module: String,
    package: String,
}

impl Preloaded {
    /// Each of `names` is the name of a module or of a package.
    pub fn new(names: &[String]) -> anyhow::Result<Self> {
        let modules = names.iter().filter(|name| !name.is_empty()).map(|name| PreloadedModule::new(name));
        modules.collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn modules(&self) -> Vec<String> {
        self.0.iter().map(|preloaded| preloaded.module.clone()).collect()
    }

    /// Returns the package that provides the top-level module `name`, if that module is preloaded.
    pub fn provider(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|preloaded| top_level(&preloaded.module) == name).map(|preloaded| preloaded.package.as_str())
    }
}

impl PreloadedModule {
    fn new(name: &str) -> anyhow::Result<Self> {
        let preloaded = match (catalogue::provider(top_level(name)), catalogue::module_of(name)) {
            (Some(package), _) => Self { module: name.into(), package: package.into() },
            (None, Some(module)) => Self { module: module.into(), package: name.into() },
            (None, None) => Self { module: name.replace('-', "_"), package: top_level(name).into() },
        };
        ensure!(
            is_module_name(&preloaded.module),
            "--preload {name}: give modules or packages without versions, such as pandas,matplotlib.pyplot"
        );
        Ok(preloaded)
    }
}
