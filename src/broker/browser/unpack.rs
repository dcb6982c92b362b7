//! Unpacks Playwright's driver from its hash-checked wheel into the cache, so that the driver can run on the host.
//! [`Browsers::prepare`](super::Browsers::prepare) calls this.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use crate::broker::packages::PlaywrightWheel;

const DRIVER_PATH_IN_WHEEL: &str = "playwright/driver/";

#[derive(Clone)]
pub struct UnpackedDriver {
    /// The folder that holds `node` and `package`.
    pub folder: PathBuf,
    /// Each file's path within the folder, and its size.
    files: Arc<[(String, u64)]>,
}

impl UnpackedDriver {
    /// Whether every file is still there with the right size. Anyone may delete the cache at any time. Blocks.
    pub fn is_complete(&self) -> bool {
        self.files.iter().all(|(name, size)| self.folder.join(name).metadata().is_ok_and(|file| file.len() == *size))
    }
}

/// Unpacks the driver unless the cache has it. The driver's folder appears complete or not at all. Blocks.
pub fn driver(PlaywrightWheel { sha256, wheel, cache }: PlaywrightWheel) -> anyhow::Result<UnpackedDriver> {
    let files =
        || wheel.files().filter_map(|(path, size)| Some((path, path.strip_prefix(DRIVER_PATH_IN_WHEEL)?, size)));
    let unpack = || {
        let folder = cache.dir()?.join(format!("playwright-{sha256}"));
        let unpacked = UnpackedDriver { folder, files: files().map(|(_, name, size)| (name.into(), size)).collect() };
        if unpacked.is_complete() {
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
        if !unpacked.is_complete() {
            let _ = fs::remove_dir_all(&unpacked.folder);
            fs::rename(&partial, &unpacked.folder)
                .or_else(|error| if unpacked.is_complete() { Ok(()) } else { Err(error) })?;
        }
        anyhow::Ok(unpacked)
    };
    unpack().context("cannot unpack Playwright's driver in the cache; choose a writable one with --cache-dir")
}
