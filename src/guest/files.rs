//! The JavaScript, Python and Pyodide files that this process runs, for engine.rs, runtime.rs and ops.rs. They are the
//! ones embedded in the binary, unless the process restores a session that another build saved. Then they come from
//! that build's "bundle", a zip archive.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::sync::OnceLock;

use zip::ZipArchive;

use crate::assets;

/// The files' contents by their paths, which begin with js/, python/ or pyodide/.
static FILES: OnceLock<BTreeMap<String, &'static [u8]>> = OnceLock::new();

/// Uses the files of `bundle` for the life of the process. This must come before any file is asked for.
pub fn use_bundle(bundle: &[u8]) -> anyhow::Result<()> {
    let (mut archive, mut files) = (ZipArchive::new(Cursor::new(bundle))?, BTreeMap::new());
    for index in 0..archive.len() {
        let (mut member, mut content) = (archive.by_index(index)?, Vec::new());
        member.read_to_end(&mut content)?;
        files.insert(String::from_utf8_lossy(member.name_raw()).into_owned(), &*content.leak());
    }
    FILES.set(files).map_err(|_| anyhow::anyhow!("the embedded files are already in use"))
}

pub fn all() -> &'static BTreeMap<String, &'static [u8]> {
    FILES.get_or_init(assets::guest_files)
}

/// Returns the file's content, or no bytes if there is no file at `path`.
pub fn get(path: &str) -> &'static [u8] {
    all().get(path).copied().unwrap_or_default()
}
