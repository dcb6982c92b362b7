//! The packages that the server knows by name: Pyodide's lock file, and pyodide-packages/imports.toml.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::assets;

#[derive(Deserialize, Serialize)]
pub struct Locked {
    pub version: String,
    pub file_name: String,
    pub sha256: String,
    pub depends: Vec<String>,
    pub install_dir: String,
    pub imports: Vec<String>,
}

#[derive(Deserialize)]
struct Curated {
    imports: HashMap<String, String>,
    data_stack: HashMap<String, String>,
    companions: HashMap<String, Vec<String>>,
    on_demand: HashMap<String, Vec<String>>,
    any_order: HashMap<String, Vec<String>>,
    usual_modules: HashMap<String, String>,
    cannot_run: HashMap<String, Substitute>,
}

/// What to say of a package that cannot run here.
#[derive(Deserialize)]
struct Substitute {
    /// Its module, if that is not named as the package is.
    module: Option<String>,
    instead: String,
}

static LOCK: LazyLock<BTreeMap<String, Locked>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct File {
        packages: BTreeMap<String, Locked>,
    }
    let file: File =
        serde_json::from_slice(assets::pyodide_file("pyodide-lock.json")).expect("the lock file is pinned");
    file.packages
        .into_iter()
        .map(|(name, package)| (canonical(&name), package))
        .chain(super::playwright::pinned())
        .collect()
});

static CURATED: LazyLock<Curated> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../pyodide-packages/imports.toml")).expect("imports.toml is well formed")
});

/// As PEP 503 has it.
pub fn canonical(name: &str) -> String {
    name.trim()
        .to_ascii_lowercase()
        .split(['-', '_', '.'])
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("-")
}

pub fn locked(name: &str) -> Option<&'static Locked> {
    LOCK.get(&canonical(name))
}

/// The package that provides a top-level module.
pub fn provider(module: &str) -> Option<&'static str> {
    let in_lock = || LOCK.iter().find(|(_, package)| package.imports.iter().any(|name| name == module));
    CURATED.imports.get(module).or_else(|| Some(in_lock()?.0)).map(String::as_str)
}

/// The module by which a package is usually imported.
pub fn module_of(package: &str) -> Option<&'static str> {
    let name = canonical(package);
    let curated = CURATED.imports.iter().filter(|(_, provider)| **provider == name).map(|(module, _)| module).min();
    curated.or_else(|| LOCK.get(&name)?.imports.first()).map(String::as_str)
}

/// The module that a cell which uses a package is likeliest to import, if importing that installs the package.
pub fn usual_module(package: &str) -> Option<&'static str> {
    let name = canonical(package);
    let usual = CURATED.usual_modules.get(&name).map(String::as_str).or_else(|| module_of(&name))?;
    (provider(usual.split('.').next()?) == Some(&name)).then_some(usual)
}

/// None unless the module is one of those that may be imported in any order. Otherwise, which of them it imports.
pub fn imported_with(module: &str) -> Option<&'static [String]> {
    CURATED.any_order.get(module).map(Vec::as_slice)
}

/// What to use in place of a well-known package that cannot run here.
pub fn advice(package: &str) -> Option<String> {
    let package = canonical(package);
    CURATED.cannot_run.get(&package).map(|substitute| format!("{package} cannot run here; use {}", substitute.instead))
}

/// The same, by the name of its module.
pub fn advice_on_import(module: &str) -> Option<String> {
    let mut packages = CURATED.cannot_run.iter();
    advice(packages.find(|(package, substitute)| substitute.module.as_ref().unwrap_or(package) == module)?.0)
}

/// The package of the data stack that has this name, or this top-level module.
pub fn stack_member(name: &str) -> Option<&'static str> {
    let by_package = || CURATED.data_stack.values().find(|package| package.eq_ignore_ascii_case(name));
    CURATED.data_stack.get(name).or_else(by_package).map(String::as_str)
}

pub fn companions(package: &str) -> &'static [String] {
    CURATED.companions.get(package).map_or(&[], Vec::as_slice)
}

pub fn on_demand(package: &str) -> &'static [String] {
    CURATED.on_demand.get(package).map_or(&[], Vec::as_slice)
}
