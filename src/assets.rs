//! The files embedded in the binary.

use include_dir::{Dir, include_dir};

/// The Pyodide runtime and lock file, as checked and patched by `build/main.rs`.
pub static PYODIDE: Dir = include_dir!("$OUT_DIR/pyodide");
pub static JS: Dir = include_dir!("$CARGO_MANIFEST_DIR/js");
pub static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/python");

/// The major and minor version. `build/main.rs` reads it from Pyodide's lock file.
pub const PYTHON_VERSION: &str = env!("PYTHON_VERSION");
/// Changes with the Pyodide runtime, and so with the format of bytecode.
pub const RUNTIME_FINGERPRINT: &str = env!("RUNTIME_FINGERPRINT");
/// Changes with anything that an image is made from.
pub const GUEST_FINGERPRINT: &str = env!("GUEST_FINGERPRINT");

pub fn pyodide_file(name: &str) -> &'static [u8] {
    PYODIDE.get_file(name).expect("the build embeds each pinned file").contents()
}
