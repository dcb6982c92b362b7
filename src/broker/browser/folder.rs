//! The private temporary folder of one Playwright driver, which driver.rs makes. It holds the driver's home, Chromium's
//! profile, uploads and downloads.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The start of the folder's name. It is short because Chromium makes a socket inside, whose whole path must fit 104
/// bytes.
pub const PREFIX: &str = "pyodide-mcp-b";
/// The subfolder that is the driver's home. It is made only once the folder is locked.
const HOME: &str = "home";

/// The folder is deleted when this is dropped. Until then it is locked, which tells other servers that it is in use.
pub struct DriverFolder {
    pub path: PathBuf,
    _lock: File,
}

impl DriverFolder {
    /// Makes a folder in `temp_dir`, and deletes abandoned ones there. Blocks.
    pub fn new(temp_dir: &Path) -> io::Result<Self> {
        delete_abandoned_folders(temp_dir);
        let path = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(temp_dir)?
            .keep();
        let lock = File::open(&path)?;
        lock.lock()?;
        let folder = Self { path, _lock: lock };
        fs::create_dir(folder.home())?;
        Ok(folder)
    }

    pub fn home(&self) -> PathBuf {
        self.path.join(HOME)
    }
}

impl Drop for DriverFolder {
    fn drop(&mut self) {
        // A process that is being killed may still add a file.
        for _ in 0..10 {
            match fs::remove_dir_all(&self.path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => std::thread::sleep(Duration::from_millis(20)),
                _ => return,
            }
        }
    }
}

/// Deletes the folders of servers that were killed.
fn delete_abandoned_folders(temp_dir: &Path) {
    for entry in fs::read_dir(temp_dir).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw())
            && entry.path().join(HOME).is_dir();
        if is_ours && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Returns the bytes that uploads and downloads take in the folder at `path`. Blocks.
pub fn transferred_bytes(path: &Path) -> u64 {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_artifacts = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("playwright-artifacts");
    let (mut pending, mut total): (Vec<_>, _) = (entries(path).filter(is_artifacts).collect(), 0);
    while let Some(entry) = pending.pop() {
        let Ok(found) = entry.metadata() else { continue };
        // An empty file takes room too.
        total += found.len().max(4096);
        if found.is_dir() {
            pending.extend(entries(&entry.path()));
        }
    }
    total
}
