//! The guest's JavaScript, Python and Pyodide: those embedded in the binary, or those of another build.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::sync::OnceLock;

use zip::ZipArchive;

use crate::assets;

/// By their paths, which begin with js/, python/ or pyodide/.
static FILES: OnceLock<BTreeMap<String, &'static [u8]>> = OnceLock::new();

/// Uses the files of `bundle` for the life of the process. This must come before any file is asked for.
pub fn adopt(bundle: &[u8]) -> anyhow::Result<()> {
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

/// Empty if there is none at that path.
pub fn get(path: &str) -> &'static [u8] {
    all().get(path).copied().unwrap_or_default()
}
