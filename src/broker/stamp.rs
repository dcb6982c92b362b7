//! What tells one file from another, and one state of a file from the next.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

/// A device and an inode.
pub type FileId = (u64, u64);

pub fn id_of(meta: &Metadata) -> FileId {
    (meta.dev(), meta.ino())
}

/// A file's state at one time. Times are in microseconds since 1970.
///
/// The device is left out, as its number can differ after a reboot and between machines that share a disk.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    /// A new file often gets the inode of one that was just deleted. None where the file system keeps no such time.
    created: Option<i64>,
    size: u64,
    modified: i64,
    /// The inode's change time, which no program can set back.
    changed: i64,
}

/// How a file differs from an earlier state.
#[derive(Clone, Copy, PartialEq)]
pub enum Difference {
    None,
    Changed,
    /// Another file has taken its path.
    Replaced,
}

impl Stamp {
    /// Blocks.
    pub fn of(file: &File) -> io::Result<Self> {
        let meta = file.metadata()?;
        let micros = |seconds: i64, nanos: i64| seconds.saturating_mul(1_000_000).saturating_add(nanos / 1000);
        let created = meta.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(Self {
            inode: meta.ino(),
            created: created.map(|age| age.as_micros() as i64),
            size: meta.len(),
            modified: micros(meta.mtime(), meta.mtime_nsec()),
            changed: micros(meta.ctime(), meta.ctime_nsec()),
        })
    }

    pub fn difference_from(&self, earlier: &Self) -> Difference {
        match () {
            () if (self.inode, self.created) != (earlier.inode, earlier.created) => Difference::Replaced,
            () if self != earlier => Difference::Changed,
            () => Difference::None,
        }
    }

    /// For a file of which only a time is known, in milliseconds since 1970.
    pub fn difference_since(&self, millis: u64) -> Difference {
        let is_later = |micros: i64| micros / 1000 > millis as i64;
        match () {
            () if self.created.is_some_and(is_later) => Difference::Replaced,
            () if is_later(self.changed) => Difference::Changed,
            () => Difference::None,
        }
    }
}
