//! The files embedded in the binary.

use include_dir::{Dir, include_dir};

/// The Pyodide runtime and lock file, as checked by `build.rs`.
pub static PYODIDE: Dir = include_dir!("$OUT_DIR/pyodide");
pub static JS: Dir = include_dir!("$CARGO_MANIFEST_DIR/js");
pub static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/python");

/// Changes with anything that a snapshot is made from.
pub const GUEST_FINGERPRINT: &str = env!("GUEST_FINGERPRINT");
