//! The disk space that one owner's undo journals take, and the pruning that holds it to `--max-undo` and `--keep`.
//!
//! Several servers may share the folder, so the count is renewed from the disk now and then. Every method blocks.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::BinaryBytes;
use parking_lot::Mutex;

use super::entry::{Entry, is_open, name_of, subfolders};
use super::format::now;
use super::last_states::LAST_STATES;
use super::log::{self, Log};

/// The owner's folder of large copies, each named by its SHA-256. An entry that needs one has a hard link to it.
pub const CONTENTS: &str = "contents";
/// Old content never takes this much of the end of a disk.
const MIN_FREE_BYTES: u64 = 1 << 30;
const MAX_ENTRIES: usize = 20_000;
const RECOUNT_INTERVAL: Duration = Duration::from_secs(30);

pub struct Space {
    /// The owner's folder, which has a folder for each journal.
    pub folder: PathBuf,
    max_bytes: u64,
    inventory: Mutex<Inventory>,
}

#[derive(Default)]
struct Inventory {
    counted: Option<Instant>,
    used_bytes: u64,
    /// The entries that had ended at the last count, oldest first.
    prunable: VecDeque<Prunable>,
    /// Whether entries have ended or gone since the last count.
    is_outdated: bool,
}

struct Prunable {
    folder: PathBuf,
    /// The time of the entry's step.
    time: u64,
    bytes: u64,
}

fn no_room(reason: String) -> io::Error {
    io::Error::new(ErrorKind::StorageFull, reason)
}

fn files_in(folder: &Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|file| Some((file.path(), file.metadata().ok()?)))
}

fn is_shared_content(file: &Path) -> bool {
    name_of(file).len() == 64
}

/// The bytes of an entry's own files, and those of the shared contents that it has links to.
pub fn measure(entry: &Path) -> (u64, u64) {
    files_in(entry).filter(|(file, _)| !file.ends_with(LAST_STATES)).fold((0, 0), |(own, shared), (file, meta)| {
        match is_shared_content(&file) {
            true => (own, shared + meta.len()),
            false => (own + meta.len(), shared),
        }
    })
}

impl Space {
    pub fn new(folder: PathBuf, max_bytes: u64) -> Self {
        Self { folder, max_bytes, inventory: Mutex::default() }
    }

    /// Fails if `bytes` could not be kept even in an empty journal.
    pub fn check_size(&self, bytes: u64) -> io::Result<()> {
        if bytes > self.max_bytes { Err(self.over_limit()) } else { Ok(()) }
    }

    fn over_limit(&self) -> io::Error {
        no_room(format!("a step may keep at most {} of old content (--max-undo)", BinaryBytes(self.max_bytes)))
    }

    /// How many more bytes the disk would need to take `bytes` and still have its last gigabyte.
    fn disk_shortfall(&self, bytes: u64) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        Ok(MIN_FREE_BYTES.saturating_add(bytes).saturating_sub(disk.f_bavail.saturating_mul(disk.f_frsize)))
    }

    pub fn check_disk(&self, bytes: u64) -> io::Result<()> {
        match self.disk_shortfall(bytes)? {
            0 => Ok(()),
            _ => Err(no_room("the disk of the undo journal would have less than 1 GiB free".into())),
        }
    }

    /// Makes room for `bytes` of old content by pruning the oldest steps. Prunes nothing if that would not be enough.
    pub fn reserve(&self, bytes: u64) -> io::Result<()> {
        let mut inventory = self.inventory.lock();
        if inventory.counted.is_none_or(|when| when.elapsed() > RECOUNT_INTERVAL) {
            self.recount(&mut inventory);
        }
        let excess = |inventory: &Inventory| inventory.used_bytes.saturating_add(bytes).saturating_sub(self.max_bytes);
        let shortfall = |inventory: &Inventory| io::Result::Ok(excess(inventory).max(self.disk_shortfall(bytes)?));
        if shortfall(&inventory)? > 0 {
            let prunable = |inventory: &Inventory| inventory.prunable.iter().map(|entry| entry.bytes).sum::<u64>();
            if inventory.is_outdated && prunable(&inventory) < shortfall(&inventory)? {
                self.recount(&mut inventory);
            }
            if prunable(&inventory) >= shortfall(&inventory)? {
                while shortfall(&inventory)? > 0 && self.prune_oldest(&mut inventory) {}
            }
            if excess(&inventory) > 0 {
                return Err(self.over_limit());
            }
            self.check_disk(bytes)?;
        }
        inventory.used_bytes += bytes;
        Ok(())
    }

    /// Counts bytes that are written whether or not they fit: logs, and what an undo keeps for a redo.
    pub fn charge(&self, bytes: u64) {
        self.inventory.lock().used_bytes += bytes;
    }

    /// Takes back bytes that were counted, and are not kept after all.
    pub fn release(&self, bytes: u64) {
        let mut inventory = self.inventory.lock();
        inventory.used_bytes = inventory.used_bytes.saturating_sub(bytes);
    }

    /// Call this when an entry has ended. Prunes older steps if the entry has taken the owner past the limit.
    pub fn trim_after(&self, entry: &Entry) {
        let mut inventory = self.inventory.lock();
        inventory.is_outdated = true;
        if inventory.used_bytes > self.max_bytes
            || inventory.counted.is_none_or(|when| when.elapsed() > RECOUNT_INTERVAL)
        {
            self.recount(&mut inventory);
        }
        let is_older = |oldest: &Prunable| oldest.time < entry.summary.header.step.time;
        while inventory.used_bytes > self.max_bytes && inventory.prunable.front().is_some_and(is_older) {
            self.prune_oldest(&mut inventory);
        }
    }

    /// Removes the entries that have expired.
    pub fn sweep(&self) {
        self.recount(&mut self.inventory.lock());
    }

    /// Removes an entry's folder.
    pub fn remove(&self, entry: &Path) {
        let freed = self.delete_files(entry);
        let mut inventory = self.inventory.lock();
        (inventory.used_bytes, inventory.is_outdated) = (inventory.used_bytes.saturating_sub(freed), true);
        inventory.prunable.retain(|other| other.folder != entry);
    }

    /// Removes all entries of the oldest step. Returns false if there is none.
    fn prune_oldest(&self, inventory: &mut Inventory) -> bool {
        let Some(time) = inventory.prunable.front().map(|oldest| oldest.time) else { return false };
        while let Some(entry) = inventory.prunable.pop_front_if(|next| next.time == time) {
            inventory.used_bytes = inventory.used_bytes.saturating_sub(self.prune(&entry.folder));
        }
        true
    }

    /// Removes an entry, unless an undo is in progress in its journal. Returns the bytes freed.
    fn prune(&self, entry: &Path) -> u64 {
        let journal = entry.parent().and_then(|journal| File::open(journal).ok());
        if journal.as_ref().is_some_and(|journal| journal.try_lock().is_ok()) { self.delete_files(entry) } else { 0 }
    }

    /// Returns the bytes freed.
    fn delete_files(&self, entry: &Path) -> u64 {
        // The rename takes the entry out of its journal at once, however long the rest takes.
        let removed = self.folder.join(CONTENTS).join(format!("removed-{}", name_of(entry)));
        let entry = if fs::rename(entry, &removed).is_ok() { &removed } else { entry };
        let mut freed = 0;
        for (file, meta) in files_in(entry) {
            let is_last_user = is_shared_content(&file) && meta.nlink() <= 2;
            if is_last_user {
                let _ = fs::remove_file(self.folder.join(CONTENTS).join(name_of(&file)));
            }
            freed += if is_last_user || !is_shared_content(&file) { meta.len() } else { 0 };
        }
        let _ = fs::remove_dir_all(entry);
        freed
    }

    /// Counts all that is on disk, and removes what has expired.
    fn recount(&self, inventory: &mut Inventory) {
        let (mut used_bytes, mut prunable) = (0, Vec::new());
        for journal in subfolders(&self.folder).unwrap_or_default().into_iter().filter(|it| !it.ends_with(CONTENTS)) {
            for folder in subfolders(&journal).unwrap_or_default() {
                let (header, (own_bytes, shared_bytes)) = match Entry::read(folder.clone()) {
                    Some(Entry { summary, .. }) => (Some(summary.header), (summary.own_bytes, summary.shared_bytes)),
                    None => {
                        let has_dead_writer = is_open(&folder) && matches!(Log::open(&folder), Ok(Some(_)));
                        (has_dead_writer.then(|| Some(log::read(&folder).ok()?.0)).flatten(), measure(&folder))
                    }
                };
                match header {
                    Some(header) if header.keep > 0 && now().saturating_sub(header.step.time) / 1000 > header.keep => {
                        self.prune(&folder);
                        continue;
                    }
                    Some(header) => {
                        prunable.push(Prunable { folder, time: header.step.time, bytes: own_bytes + shared_bytes })
                    }
                    None => {}
                }
                used_bytes += own_bytes;
            }
            // This fails unless the journal is empty.
            let _ = fs::remove_dir(&journal);
        }
        for (file, meta) in files_in(&self.folder.join(CONTENTS)) {
            // A server that was killed may have left a half-removed entry, or a content that no entry needs.
            match () {
                () if meta.is_dir() => drop(fs::remove_dir_all(file)),
                () if meta.nlink() == 1 => drop(fs::remove_file(file)),
                () => used_bytes += meta.len(),
            }
        }
        prunable.sort_by_key(|entry| entry.time);
        *inventory =
            Inventory { counted: Some(Instant::now()), used_bytes, prunable: prunable.into(), is_outdated: false };
        while inventory.prunable.len() > MAX_ENTRIES {
            self.prune_oldest(inventory);
        }
    }
}
