//! Finds the other packages that a wheel may load as it runs, beyond the ones that it requires, so that `pyodide-mcp
//! fetch` can download them too. The "data stack" is the set of packages that count as installed, so that any library
//! which looks for one gets it (`[data_stack]` in pyodide-packages/imports.toml).

use std::collections::BTreeSet;

use super::wheel::Wheel;
use super::{Downloads, Packages, catalogue};
use crate::blocking::blocking;
use crate::wire::ResolvedWheel;

impl Packages {
    /// Returns the packages of the data stack that the wheel's source names, and what `[on_demand]` lists for it.
    pub async fn optional_packages(
        &self,
        choice: &ResolvedWheel,
        downloads: &Downloads,
    ) -> anyhow::Result<BTreeSet<String>> {
        let wheel = self.wheel(&choice.sha256, downloads).await?;
        let mut packages = blocking(move || data_stack_packages_in(&wheel)).await?;
        packages.extend(catalogue::on_demand(&choice.name).iter().cloned());
        Ok(packages)
    }
}

/// Returns the packages of the data stack that the wheel's Python files name, tests aside. Blocks.
fn data_stack_packages_in(wheel: &Wheel) -> anyhow::Result<BTreeSet<String>> {
    let mut packages = BTreeSet::new();
    for (path, _) in wheel.files().filter(|(path, _)| path.ends_with(".py") && !is_test(path)) {
        let source = wheel.read(path)?;
        for line in String::from_utf8_lossy(&source).lines() {
            packages.extend(names_in(line).filter_map(catalogue::data_stack_package).map(String::from));
        }
    }
    Ok(packages)
}

fn is_test(path: &str) -> bool {
    path.split('/').any(|part| matches!(part, "tests" | "conftest.py"))
}

/// Returns the top-level names that a line imports, or gives in quotes as a call's first argument, as in
/// `find_spec("numpy")`. A name too many costs only a download.
fn names_in(line: &str) -> impl Iterator<Item = &str> {
    let line = line.trim_start();
    let imported = line.strip_prefix("import ").into_iter().flat_map(|names| names.split(','));
    // A formatter may have put the first argument on a line of its own.
    let arguments = line.split('(').filter_map(|rest| rest.strip_prefix(['"', '\'']));
    let quoted = arguments.filter_map(|rest| rest.split(['"', '\'']).next()).filter(|text| !text.contains(' '));
    let names = imported.chain(line.strip_prefix("from ").filter(|rest| rest.contains(" import"))).chain(quoted);
    names.filter_map(|name| name.trim_start().split(['.', ' ', ';']).next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_look_for_a_package_is_seen() {
        for (line, names) in [
            ("    import numpy as np, lxml.etree", &["numpy", "lxml"][..]),
            ("from PIL import Image", &["PIL"]),
            ("lxml = import_optional_dependency(\"lxml.etree\", errors=\"ignore\")", &["lxml"]),
            ("if version('scikit-learn'):", &["scikit-learn"]),
            ("        \"jinja2\", extra=\"DataFrame.style requires jinja2.\"", &["jinja2"]),
            (">>> import matplotlib", &[]),
            ("raise ImportError(\"numpy is missing\")", &[]),
        ] {
            assert_eq!(names_in(line).collect::<Vec<_>>(), names, "{line}");
        }
    }
}
