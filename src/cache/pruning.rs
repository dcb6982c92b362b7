//! Holds the cache to `--max-cache`, by deleting what has gone unused for longest.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::PARTIAL_PREFIX;

/// The folders of what was downloaded. `--cache-dir` may hold a user's own files, so only ours are ever deleted.
const PACKAGES: &[&str] = &["wheels", "index", "hashes"];
/// What was made here. Each name goes on with a hash.
const PRODUCTS: &[&str] = &["bytecode-", "images-", "resolutions-"];
/// A file that is still being written after this long was left by a server that died.
const MAX_WRITE: Duration = Duration::from_secs(3600);

pub struct Pruner {
    pub dir: PathBuf,
    pub limit: u64,
    keeps_packages: bool,
    /// What this process has written since the cache was last measured.
    growth: AtomicU64,
    /// The last measure. It is locked while the cache is pruned.
    size: Mutex<Option<u64>>,
    wake: SyncSender<()>,
}

struct Entry {
    last_used: SystemTime,
    len: u64,
    path: PathBuf,
    may_go: bool,
}

impl Pruner {
    pub fn start(dir: PathBuf, limit: u64, keeps_packages: bool) -> Arc<Self> {
        let (wake, wakings) = sync_channel(1);
        let pruner = Arc::new(Self { dir, limit, keeps_packages, growth: 0.into(), size: Mutex::default(), wake });
        let weak: Weak<Self> = Arc::downgrade(&pruner);
        // Without this thread, the cache is still pruned at each start and end.
        let _ = std::thread::Builder::new().spawn(move || {
            wakings.iter().filter_map(|()| weak.upgrade()).for_each(|pruner| pruner.prune_if_grown());
        });
        pruner
    }

    pub fn note_growth(&self, len: u64) {
        self.growth.fetch_add(len, Ordering::Relaxed);
        let _ = self.wake.try_send(());
    }

    pub fn prune_if_grown(&self) {
        let (size, growth) = (*self.size.lock(), self.growth.load(Ordering::Relaxed));
        // Other servers write too, so the last measure is not trusted for long.
        let surely_fits = size.is_some_and(|size| size + growth <= self.limit && growth < self.limit / 16);
        if growth > 0 && !surely_fits {
            self.prune();
        }
    }

    pub fn prune(&self) {
        let mut measure = self.size.lock();
        self.growth.store(0, Ordering::Relaxed);
        let mut entries = self.entries();
        let mut size: u64 = entries.iter().map(|entry| entry.len).sum();
        // Some room is made, or each later write would need all this again.
        let goal = if size > self.limit { self.limit / 10 * 9 } else { size };
        entries.sort_by_key(|entry| entry.last_used);
        for Entry { len, path, .. } in entries.into_iter().filter(|entry| entry.may_go) {
            if size > goal && fs::remove_file(&path).is_ok() {
                size -= len;
                self.remove_empty_folders(&path);
            }
        }
        *measure = Some(size);
    }

    fn remove_empty_folders(&self, removed: &Path) {
        let folders = removed.ancestors().skip(1).take_while(|folder| *folder != self.dir);
        let _ = folders.into_iter().try_for_each(fs::remove_dir);
    }

    /// Also deletes the files that were never finished.
    fn entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for top in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let name = top.file_name().to_string_lossy().into_owned();
            if name.starts_with(PARTIAL_PREFIX) {
                let modified = top.metadata().and_then(|meta| meta.modified());
                if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_WRITE)) {
                    let _ = fs::remove_file(top.path());
                }
            } else if PACKAGES.contains(&name.as_str()) {
                collect(&top, !self.keeps_packages, &mut entries);
            } else if PRODUCTS.iter().any(|prefix| name.strip_prefix(prefix).is_some_and(starts_with_hash)) {
                collect(&top, true, &mut entries);
            }
        }
        entries
    }
}

fn starts_with_hash(name: &str) -> bool {
    name.get(..16).is_some_and(|start| start.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Links are not followed.
fn collect(place: &fs::DirEntry, may_go: bool, entries: &mut Vec<Entry>) {
    let Ok(meta) = place.metadata() else { return };
    let name = place.file_name().to_string_lossy().into_owned();
    if meta.is_dir() {
        fs::read_dir(place.path()).into_iter().flatten().flatten().for_each(|child| collect(&child, may_go, entries));
    } else if starts_with_hash(&name) {
        let last_used = meta.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        entries.push(Entry { last_used, len: meta.len(), path: place.path(), may_go });
    }
}
