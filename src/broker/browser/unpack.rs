//! Playwright's driver, taken from its hash-checked wheel into the cache so that it can run.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use crate::broker::packages::PlaywrightWheel;

const INSIDE_WHEEL: &str = "playwright/driver/";

#[derive(Clone)]
pub struct Unpacked {
    /// It holds `node` and `package`.
    pub folder: PathBuf,
    /// Each with its size.
    files: Arc<[(String, u64)]>,
}

impl Unpacked {
    /// Anyone may delete the cache at any time. Blocks.
    pub fn is_whole(&self) -> bool {
        self.files.iter().all(|(name, size)| self.folder.join(name).metadata().is_ok_and(|file| file.len() == *size))
    }
}

/// Its folder appears whole or not at all. Blocks.
pub fn driver(PlaywrightWheel { sha256, wheel, cache }: PlaywrightWheel) -> anyhow::Result<Unpacked> {
    let files = || wheel.files().filter_map(|(path, size)| Some((path, path.strip_prefix(INSIDE_WHEEL)?, size)));
    let unpack = || {
        let folder = cache.dir()?.join(format!("playwright-{sha256}"));
        let unpacked = Unpacked { folder, files: files().map(|(_, name, size)| (name.into(), size)).collect() };
        if unpacked.is_whole() {
            return Ok(unpacked);
        }
        cache.scratch()?;
        let partial = tempfile::Builder::new().prefix(".partial-").tempdir_in(cache.dir()?)?;
        for (member, name, _) in files() {
            let path = partial.path().join(name);
            fs::create_dir_all(path.parent().unwrap_or(partial.path()))?;
            let mode = if name == "node" { 0o755 } else { 0o644 };
            fs::File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(&wheel.read(member)?)?;
        }
        // Another server may have been quicker.
        if !unpacked.is_whole() {
            let _ = fs::remove_dir_all(&unpacked.folder);
            fs::rename(&partial, &unpacked.folder)
                .or_else(|error| if unpacked.is_whole() { Ok(()) } else { Err(error) })?;
        }
        anyhow::Ok(unpacked)
    };
    unpack().context("cannot unpack Playwright's driver in the cache; choose a writable one with --cache-dir")
}
