//! Reads the imports with which a cell begins, so that `templates/selection.rs` can choose an interpreter that has
//! already made them.
//!
//! An interpreter that made some of those imports first is in the state that the cell would reach by itself, so the
//! cell cannot tell it from a plain interpreter. That holds only up to the first statement that is not an import, so
//! the reading stops there.

/// How much of a cell is read. This is more than any cell's imports take.
const MAX_HEAD_BYTES: usize = 8 << 10;
/// Statements that are often written between imports, and that change nothing in this sandbox.
const HARMLESS_STATEMENTS: &[&str] = &["%matplotlib inline", "matplotlib.use('agg')", "matplotlib.use(\"agg\")"];

#[derive(Default)]
pub struct LeadingImports {
    /// The imported modules, in order. `from a import b` also counts as `a.b` where `b` may be a module.
    pub modules: Vec<String>,
    /// Whether the cell does nothing but these imports.
    pub is_whole_cell: bool,
}

impl LeadingImports {
    /// Reads the start of `source`. The reading also stops at a top-level module that `is_known` rejects, as that
    /// module may be the user's own, or missing.
    pub fn read(source: &[u8], is_known: impl Fn(&str) -> bool) -> Self {
        let mut leading_imports = Self::default();
        // A PEP 723 header, wherever it stands, may pin the version of any imported package.
        if source.windows(12).any(|text| text == b"# /// script") {
            return leading_imports;
        }
        let is_truncated = source.len() > MAX_HEAD_BYTES;
        let head = String::from_utf8_lossy(&source[..source.len().min(MAX_HEAD_BYTES)]);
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
            if code.starts_with(char::is_whitespace) || (is_truncated && !line.ends_with('\n')) {
                return leading_imports;
            }
            for statement in code.split(';').map(str::trim).filter(|statement| !statement.is_empty()) {
                match imported_by(statement) {
                    Some(modules) => {
                        for module in modules {
                            if !is_known(top_level(&module)) {
                                return leading_imports;
                            }
                            leading_imports.modules.push(module);
                        }
                    }
                    None if HARMLESS_STATEMENTS.contains(&statement.to_ascii_lowercase().as_str()) => {}
                    None => return leading_imports,
                }
                in_brackets = statement.contains('(') && !statement.contains(')');
            }
        }
        Self { is_whole_cell: !is_truncated, ..leading_imports }
    }
}

/// Whether `text` is a dotted ASCII name in which each part begins with a letter.
pub fn is_module_name(text: &str) -> bool {
    text.split('.').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphabetic())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

/// Returns the first part of a dotted module name.
pub fn top_level(module: &str) -> &str {
    module.split('.').next().unwrap_or(module)
}

/// Returns what follows the docstring, if only comments precede it and it has no backslash. Otherwise returns `source`.
fn without_docstring(source: &str) -> &str {
    let is_comment = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let code = &source[source.split_inclusive('\n').take_while(is_comment).map(str::len).sum()..];
    let after = ["\"\"\"", "'''"].into_iter().find_map(|quotes| code.strip_prefix(quotes)?.split_once(quotes));
    match after {
        Some((text, rest)) if !text.contains('\\') && rest.starts_with(['\n', '\r']) => rest,
        _ => source,
    }
}

/// Returns the modules that `statement` imports, or `None` if it is not a plain import.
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
    let is_plain = |module: &String| top_level(module) == "__future__" || is_module_name(module);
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
