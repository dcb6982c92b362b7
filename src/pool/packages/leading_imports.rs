//! The imports with which a cell begins.
//!
//! An interpreter that made some of them first is in the state that the cell would reach by itself, which is
//! why it cannot be told from a plain one. So the reading stops at anything that is not an import.

/// More than any cell's imports take.
const MAX_HEAD: usize = 8 << 10;
/// These are often written between imports, and change nothing here.
const HARMLESS: &[&str] = &["%matplotlib inline", "matplotlib.use('agg')", "matplotlib.use(\"agg\")"];

#[derive(Default)]
pub struct LeadingImports {
    /// In order. `from a import b` counts as `a.b` where `b` may be a module.
    pub modules: Vec<String>,
    /// Whether the cell does nothing else.
    pub is_whole_cell: bool,
}

impl LeadingImports {
    /// The reading also stops at a top-level module that is not `known`: that may be the user's own, or missing.
    pub fn read(source: &[u8], is_known: impl Fn(&str) -> bool) -> Self {
        let mut leading_imports = Self::default();
        // A PEP 723 header, wherever it stands, may pin any of them.
        if source.windows(12).any(|text| text == b"# /// script") {
            return leading_imports;
        }
        let is_cut = source.len() > MAX_HEAD;
        let head = String::from_utf8_lossy(&source[..source.len().min(MAX_HEAD)]);
        let mut in_brackets = false;
        for line in without_docstring(head.trim_start_matches('\u{feff}')).split_inclusive('\n') {
            let code = line.split('#').next().unwrap_or_default().trim_end();
            if in_brackets {
                in_brackets = !code.contains(')');
                if code.contains(';') {
                    return leading_imports;
                }
                continue;
            }
            if code.starts_with(char::is_whitespace) || (is_cut && !line.ends_with('\n')) {
                return leading_imports;
            }
            for statement in code.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
                match imported_by(statement) {
                    Some(modules) => {
                        for module in modules {
                            if !is_known(top(&module)) {
                                return leading_imports;
                            }
                            leading_imports.modules.push(module);
                        }
                    }
                    None if HARMLESS.contains(&statement.to_ascii_lowercase().as_str()) => {}
                    None => return leading_imports,
                }
                in_brackets = statement.contains('(') && !statement.contains(')');
            }
        }
        Self { is_whole_cell: !is_cut, ..leading_imports }
    }
}

pub fn is_module_name(text: &str) -> bool {
    text.split('.').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

pub fn top(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}

/// What follows the docstring, if there is a plain one after no more than comments.
fn without_docstring(source: &str) -> &str {
    let is_comment = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let code = &source[source.split_inclusive('\n').take_while(is_comment).map(str::len).sum()..];
    let after = ["\"\"\"", "'''"].into_iter().find_map(|quotes| code.strip_prefix(quotes)?.split_once(quotes));
    match after {
        Some((text, rest)) if !text.contains('\\') && rest.starts_with(['\n', '\r']) => rest,
        _ => source,
    }
}

fn imported_by(statement: &str) -> Option<Vec<String>> {
    let first_word = |text: &str| text.split_whitespace().next().unwrap_or_default().to_owned();
    let modules: Vec<_> = match statement.split_once(' ')? {
        ("import", names) => names.split(',').map(first_word).collect(),
        ("from", rest) => {
            let (module, names) = rest.split_once(" import ")?;
            let module = module.trim();
            let may_be_module = |name: &String| !module.contains('.') && name.starts_with(char::is_lowercase);
            let submodules = names.split(',').map(first_word).filter(may_be_module);
            [module.into()].into_iter().chain(submodules.map(|name| format!("{module}.{name}"))).collect()
        }
        _ => return None,
    };
    let is_plain = |module: &String| top(module) == "__future__" || is_module_name(module);
    (!statement.ends_with('\\') && modules.iter().all(is_plain)).then_some(modules)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_cell_would_import_first_is_read() {
        for (cell, modules, is_whole_cell) in [
            ("import pandas as pd", "pandas", true),
            ("# plan\r\nimport os, numpy as np\r\n\r\nimport pandas; x = 1; import scipy", "os numpy pandas", false),
            ("from scipy import stats as st, optimize", "scipy scipy.stats scipy.optimize", true),
            ("import matplotlib\nmatplotlib.use('Agg')\nimport seaborn", "matplotlib seaborn", true),
            ("from sklearn.svm import (\n  SVC,\n)\nfrom PIL import Image", "sklearn.svm PIL", true),
            ("from os import (\n  sep,\n); print(1)\nimport numpy", "os", false),
            ("#!python\n\"\"\"Plots.\nimport six\n\"\"\"\nimport numpy\n", "numpy", true),
            ("'''a''' + f()\nimport numpy", "", false),
            ("import micropip\nawait micropip.install('six==1.16')\nimport six", "micropip", false),
            ("import numpy, mine\nimport pandas", "numpy", false),
            ("%pip install six==1.16\nimport six", "", false),
            ("import six\n# /// script\n# dependencies = ['six==1.16']\n# ///", "", false),
            ("if False:\n    import numpy", "", false),
            ("  import numpy", "", false),
            ("import numpy.f2py.__main__", "", false),
        ] {
            let leading_imports = LeadingImports::read(cell.as_bytes(), |name| name != "mine");
            assert_eq!(
                (&*leading_imports.modules.join(" "), leading_imports.is_whole_cell),
                (modules, is_whole_cell),
                "{cell}"
            );
        }
    }
}
