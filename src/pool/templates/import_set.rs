//! [`ImportSet`], the imports of packages that an interpreter has made. The other files of this folder use it as the
//! key of each template and cached image.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::broker::packages::catalogue;
use crate::pool::packages::leading_imports::top_level;

/// A sequence of imports, in a form that is equal for sequences with the same effect.
///
/// A library looks for others as it is imported, so in general the order of imports matters. Order does not matter
/// among the packages that pyodide-packages/imports.toml lists as `any_order`.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ImportSet {
    /// The first imports, for as long as they are of `any_order` packages, and the modules that they import in turn.
    any_order: BTreeSet<String>,
    /// The later imports, in order.
    in_order: Vec<String>,
}

impl ImportSet {
    /// `modules` must belong to packages, and not to the standard library.
    pub fn new<'a>(modules: impl IntoIterator<Item = &'a str>) -> Self {
        let mut import_set = Self::default();
        for step in modules.into_iter().flat_map(|module| [top_level(module), module]) {
            if import_set.in_order.is_empty() && catalogue::imported_with(top_level(step)).is_some() {
                import_set.add_in_any_order(step);
            } else if !import_set.steps().any(|known| known == step) {
                import_set.in_order.push(step.into());
            }
        }
        import_set
    }

    fn add_in_any_order(&mut self, module: &str) {
        if self.any_order.insert(module.into()) {
            self.add_in_any_order(top_level(module));
            catalogue::imported_with(module).into_iter().flatten().for_each(|other| self.add_in_any_order(other));
        }
    }

    /// The modules to import, in an order that gives the cell's results.
    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.any_order.iter().chain(&self.in_order).map(String::as_str)
    }

    pub fn len(&self) -> usize {
        self.steps().count()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether an interpreter that has made these imports is on the way to making `other`'s.
    pub fn leads_to(&self, other: &Self) -> bool {
        match self.in_order.is_empty() {
            true => self.any_order.is_subset(&other.any_order),
            false => self.any_order == other.any_order && other.in_order.starts_with(&self.in_order),
        }
    }

    /// Returns the part that other cells are likeliest to share: the first imports that imports.toml lists by name.
    pub fn core(&self) -> Self {
        let known = self.any_order.iter().filter(|module| catalogue::imported_with(module).is_some());
        Self { any_order: known.cloned().collect(), in_order: Vec::new() }
    }

    /// Lists the top-level modules, for the log. The rest of a module's name is a session's text, which the log must
    /// not hold.
    pub fn top_level_names(&self) -> String {
        self.steps().filter(|step| !step.contains('.')).collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_matters_except_among_the_listed_packages() {
        for (made, wanted, fits) in [
            ("pandas matplotlib.pyplot", "matplotlib.pyplot numpy pandas", true),
            ("pandas", "sklearn.svm seaborn", true),
            ("sklearn.svm", "sklearn.tree", false),
            ("pandas", "numpy", false),
            ("numpy", "numpy pyarrow pandas", true),
            ("pandas", "numpy pyarrow pandas", false),
            ("pandas pyarrow", "pyarrow pandas", false),
            ("pandas six", "pandas scipy six", false),
            ("six regex", "six regex joblib", true),
            ("six regex", "regex six", false),
        ] {
            let [made_set, wanted_set] = [made, wanted].map(|modules| ImportSet::new(modules.split(' ')));
            assert_eq!(made_set.leads_to(&wanted_set), fits, "{made} for {wanted}");
        }
    }
}
