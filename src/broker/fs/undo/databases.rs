//! Locks SQLite databases against all other connections while they are restored. Every function blocks.
//!
//! The locks are those that SQLite itself takes (https://sqlite.org/walformat.html).

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::host_files::{open, root_of};
use crate::broker::fs::locks::{self, InheritedLocks, WHOLE_FILE};
use crate::broker::fs::mounts::Mounts;
use crate::broker::fs::sqlite::{self, WalIndexHeader};
use crate::broker::host_paths::id_of;
use crate::wire::{Lock, LockKind};

/// How long a database may stay locked by a short transaction before it counts as in use.
const TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The lock on a database file that each connection in WAL mode keeps. The last one to close deletes the `-shm` file.
const DATABASE_SHARED: Lock = Lock { kind: LockKind::Shared, start: 0x4000_0002, len: 510 };
/// The lock on a `-shm` file that each connection keeps. The first one to open clears the file.
const INDEX_CONNECTED: Lock = Lock { kind: LockKind::Shared, start: 128, len: 1 };
/// The locks on a `-shm` file of all readers, writers and checkpoints.
const INDEX_TRANSACTIONS: Lock = Lock { kind: LockKind::Exclusive, start: 120, len: 8 };

/// How much of a database a restore changes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DatabaseChange {
    /// Only the content of the database's own file, which is left in WAL mode. Idle connections may stay open.
    WalPages,
    Any,
}

/// The databases that a restore changes, by their present paths.
pub type Databases = BTreeMap<PathBuf, DatabaseChange>;

fn open_for_locking(mounts: &Mounts, path: &Path) -> io::Result<File> {
    let (root, inner) = root_of(mounts, path)?;
    let target = root.target_to_change(inner)?;
    open(&target, true).or_else(|_| open(&target, false))
}

/// The descriptor through which to lock the database at `path`: that of a guest's own lock, if there is one.
fn open_database(mounts: &Mounts, path: &Path, inherited: &InheritedLocks) -> io::Result<File> {
    let file = open_for_locking(mounts, path)?;
    Ok(inherited.descriptor_for(id_of(&file.metadata()?)).unwrap_or(file))
}

fn is_busy<T>(outcome: &io::Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn retry_until_free<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match attempt() {
            outcome if is_busy(&outcome) && Instant::now() < deadline => std::thread::sleep(POLL_INTERVAL),
            outcome => return outcome,
        }
    }
}

/// Locks a database in WAL mode that idle connections have open, and makes them drop their caches of pages. Returns
/// `None` if a transaction is running, or if the `-wal` file has commits, which would go over the restored pages.
fn lock_beside_idle_connections(mounts: &Mounts, path: &Path) -> Option<Vec<File>> {
    let database = open_for_locking(mounts, path).ok()?;
    locks::set_lock(&database, DATABASE_SHARED).ok()?;
    let index = open_for_locking(mounts, &sqlite::all_files(path).last()?).ok()?;
    // A `-shm` file that no connection has open is left from an earlier time.
    locks::check_lock(&index, Lock { kind: LockKind::Exclusive, ..INDEX_CONNECTED }).err()?;
    locks::set_lock(&index, INDEX_CONNECTED).and_then(|()| locks::set_lock(&index, INDEX_TRANSACTIONS)).ok()?;
    let header = WalIndexHeader::read(&index).filter(WalIndexHeader::has_no_commits)?;
    index.write_all_at(&header.after_outside_change(), 0).ok()?;
    Some(vec![database, index])
}

/// Has `attempt` lock the database, or look whether it could. If other connections are open, locks it beside them.
fn lock_with(
    attempt: fn(&File, Lock) -> io::Result<()>,
    mounts: &Mounts,
    (path, change): (&Path, DatabaseChange),
    inherited: &InheritedLocks,
) -> io::Result<Vec<File>> {
    retry_until_free(|| {
        let file = open_database(mounts, path, inherited)?;
        match attempt(&file, WHOLE_FILE) {
            busy if is_busy(&busy) && change == DatabaseChange::WalPages => {
                lock_beside_idle_connections(mounts, path).ok_or(ErrorKind::WouldBlock.into())
            }
            outcome => outcome.map(|()| vec![file]),
        }
    })
}

/// Whether a connection other than the guests' own keeps the database at `path` from being restored.
pub fn is_in_use(mounts: &Mounts, path: &Path, change: DatabaseChange, inherited: &InheritedLocks) -> bool {
    is_busy(&lock_with(locks::check_lock, mounts, (path, change), inherited))
}

/// Locks each of `databases`. Returns the locks, and the databases that are in use.
pub fn lock_all(mounts: &Mounts, databases: &Databases, inherited: &InheritedLocks) -> (Vec<File>, Vec<PathBuf>) {
    let (mut held, mut in_use) = (Vec::new(), Vec::new());
    for (path, change) in databases {
        match lock_with(locks::set_lock, mounts, (path, *change), inherited) {
            Ok(files) => held.extend(files),
            busy if is_busy(&busy) => in_use.push(path.clone()),
            // The file is read-only, or its file system has no locks. No connection can then be writing it safely.
            Err(_) => {}
        }
    }
    (held, in_use)
}
