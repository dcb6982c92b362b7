//! Playwright's driver, taken from its hash-checked wheel into the cache so that it can run.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::broker::packages::PlaywrightWheel;

const INSIDE_WHEEL: &str = "playwright/driver/";

/// The folder that holds `node` and `package`. It appears whole or not at all. Blocks.
pub fn driver(PlaywrightWheel { sha256, wheel, cache }: PlaywrightWheel) -> anyhow::Result<PathBuf> {
    let files = || wheel.files().filter_map(|(path, size)| Some((path, path.strip_prefix(INSIDE_WHEEL)?, size)));
    let is_whole = |folder: &Path| {
        files().all(|(_, name, size)| folder.join(name).metadata().is_ok_and(|file| file.len() == size))
    };
    let unpack = || {
        let folder = cache.dir()?.join(format!("playwright-{sha256}"));
        if is_whole(&folder) {
            return Ok(folder);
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
        if !is_whole(&folder) {
            let _ = fs::remove_dir_all(&folder);
            fs::rename(&partial, &folder).or_else(|error| if is_whole(&folder) { Ok(()) } else { Err(error) })?;
        }
        anyhow::Ok(folder)
    };
    unpack().context("cannot unpack Playwright's driver in the cache; choose a writable one with --cache-dir")
}
