//! The imports with which a cell begins.
//!
//! A template that made some of them first is in the state that the cell would reach by itself, which is
//! why it cannot be told from a plain one. So the reading stops at anything that is not an import.

use crate::broker::packages::catalogue;

/// More than any cell's imports take.
const LONGEST_HEAD: usize = 8 << 10;
/// These are often written between imports, and change nothing here.
const HARMLESS: &[&str] = &["%matplotlib inline", "matplotlib.use('agg')", "matplotlib.use(\"agg\")"];

/// The modules that a template has imported, in order.
pub type Recipe = Vec<String>;

pub fn is_module_name(text: &str) -> bool {
    text.split('.').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

pub fn top(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}

/// Each module in order. `from a import b` counts as `a.b` where `b` may be a module.
pub fn leading(source: &[u8]) -> Vec<String> {
    let head = String::from_utf8_lossy(&source[..source.len().min(LONGEST_HEAD)]);
    // A PEP 723 header, wherever it stands, may pin any of them.
    if source.windows(12).any(|text| text == b"# /// script") {
        return Vec::new();
    }
    let (mut modules, mut in_brackets) = (Vec::new(), false);
    for line in head.split_inclusive('\n').filter(|line| line.ends_with('\n') || source.len() <= LONGEST_HEAD) {
        let code = line.split('#').next().unwrap_or_default().trim_end();
        if in_brackets {
            in_brackets = !code.contains(')');
            continue;
        }
        if code.starts_with(char::is_whitespace) {
            break;
        }
        for statement in code.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
            match imported_by(statement) {
                Some(found) => modules.extend(found),
                None if HARMLESS.contains(&statement.to_ascii_lowercase().as_str()) => {}
                None => return modules,
            }
            in_brackets = statement.contains('(') && !statement.contains(')');
        }
    }
    modules
}

fn imported_by(statement: &str) -> Option<Vec<String>> {
    let first_word = |text: &str| text.split_whitespace().next().unwrap_or_default().to_owned();
    let modules = match statement.split_once(' ')? {
        ("import", names) => names.split(',').map(first_word).collect(),
        ("from", rest) => {
            let (module, names) = rest.split_once(" import ")?;
            let (module, name) = (module.trim(), first_word(names.split(',').next()?));
            let is_submodule = !module.contains('.') && name.starts_with(|c: char| c.is_ascii_lowercase());
            vec![if is_submodule { format!("{module}.{name}") } else { module.into() }]
        }
        _ => return None,
    };
    modules.iter().all(|module| module == "__future__.annotations" || is_module_name(module)).then_some(modules)
}

/// What a template for `modules` is known by: the steps that a shared interpreter may take towards them.
///
/// The order is kept, because a library looks for others as it is imported. A package that another of them
/// needs is left out, as it is installed with that one whatever the order.
pub fn recipe(modules: &[String], is_preloaded: impl Fn(&str) -> bool) -> Recipe {
    let locked = |module: &str| catalogue::locked(catalogue::provider(top(module))?);
    // Of the rest, those that no package provides are the standard library's.
    let shared: Vec<_> = modules
        .iter()
        .filter(|module| is_preloaded(top(module)) || catalogue::provider(top(module)).is_some())
        .take_while(|module| is_preloaded(top(module)) || locked(module).is_some())
        .collect();
    let needed: Vec<_> =
        shared.iter().filter_map(|module| locked(module)).flat_map(|package| &package.depends).collect();
    let mut steps = Vec::new();
    for module in shared {
        let package = catalogue::provider(top(module));
        if !needed.iter().any(|name| Some(catalogue::canonical(name).as_str()) == package) {
            for step in [top(module), module] {
                if !steps.iter().any(|known| known == step) {
                    steps.push(step.to_owned());
                }
            }
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recipe_holds_only_what_the_cell_would_import_first() {
        for (cell, expected) in [
            ("import pandas as pd", "pandas"),
            ("# plan\r\nimport os, numpy as np\r\n\r\nimport pandas; x = 1; import scipy", "pandas"),
            ("from matplotlib import pyplot as plt", "matplotlib matplotlib.pyplot"),
            ("import matplotlib\nmatplotlib.use('Agg')\nimport matplotlib.pyplot", "matplotlib matplotlib.pyplot"),
            ("from sklearn.svm import (\n  SVC,\n)\nfrom PIL import Image", "sklearn sklearn.svm PIL"),
            ("from __future__ import annotations\nimport numpy", "numpy"),
            ("import numpy\nimport openpyxl\nimport regex", "numpy"),
            ("import micropip\nawait micropip.install('six==1.16')\nimport six", "micropip"),
            ("%pip install six==1.16\nimport six", ""),
            ("import six\n# /// script\n# dependencies = ['six==1.16']\n# ///", ""),
            ("if False:\n    import numpy", ""),
            ("  import numpy", ""),
            ("import numpy.f2py.__main__", ""),
            ("'''\nimport numpy\n'''", ""),
        ] {
            assert_eq!(recipe(&leading(cell.as_bytes()), |_| false).join(" "), expected, "{cell}");
        }
    }

    #[test]
    fn a_preloaded_package_need_not_be_in_the_lock() {
        assert_eq!(recipe(&leading(b"import openpyxl, regex"), |name| name == "openpyxl"), ["openpyxl", "regex"]);
    }
}
