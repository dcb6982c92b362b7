//! A stamp: the state of an open file at the end of a call. handles.rs compares it later, to learn whether something
//! else has changed the file.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::cache::key;

/// How many of a file's last bytes a stamp covers.
const TAIL_LEN: u64 = 4096;

/// A file's state at one time. Times are in microseconds since 1970.
///
/// The device is left out, as its number can differ after a reboot and between machines that share a disk. So is the
/// inode's change time, which backup and sync programs move.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    /// A new file often gets the inode of one that was just deleted. None where the file system keeps no such time.
    created: Option<i64>,
    is_linked: bool,
    size: u64,
    modified: i64,
    /// A hash of the last bytes. None if the file cannot be read.
    tail: Option<String>,
}

/// How a file differs from an earlier state.
#[derive(Clone, Copy, PartialEq)]
pub enum Difference {
    None,
    /// The file ended in text, and has only been added to, as a log is.
    TextAppended,
    Changed,
    /// Another file has taken the path.
    Replaced,
}

fn micros(seconds: i64, nanos: i64) -> i64 {
    seconds.saturating_mul(1_000_000).saturating_add(nanos / 1000)
}

fn creation_time(meta: &Metadata) -> Option<i64> {
    Some(meta.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_micros() as i64)
}

/// The bytes before `end`. `file` may be open for writing alone.
fn read_tail(file: &File, end: u64) -> Option<Vec<u8>> {
    let mut tail = vec![0; end.min(TAIL_LEN) as usize];
    let readable = crate::os::open_again(file, File::options().read(true)).ok()?;
    readable.read_exact_at(&mut tail, end.saturating_sub(TAIL_LEN)).ok().map(|()| tail)
}

/// Text in any encoding that extends ASCII has none of these control characters, and compressed data has many.
fn is_text(bytes: &[u8]) -> bool {
    !bytes.iter().any(|byte| matches!(byte, 0..=6 | 14..=26))
}

impl Stamp {
    /// Blocks.
    pub fn of(file: &File) -> io::Result<Self> {
        let meta = file.metadata()?;
        Ok(Self {
            inode: meta.ino(),
            created: creation_time(&meta),
            is_linked: meta.nlink() > 0,
            size: meta.len(),
            modified: micros(meta.mtime(), meta.mtime_nsec()),
            tail: read_tail(file, meta.len()).map(key),
        })
    }

    /// How `file` differs from this state of it. Blocks.
    pub fn difference_of(&self, file: &File) -> io::Result<Difference> {
        let now = Self::of(file)?;
        let keeps_text = |tail: Vec<u8>| is_text(&tail) && Some(key(tail)) == self.tail;
        Ok(match () {
            () if now == *self => Difference::None,
            () if (now.inode, now.created) != (self.inode, self.created) => Difference::Replaced,
            () if now.is_linked && read_tail(file, self.size).is_some_and(keeps_text) => Difference::TextAppended,
            () => Difference::Changed,
        })
    }
}

/// How a file that has no stamp differs from its state at a time, in milliseconds since 1970. Blocks.
pub fn difference_since(file: &File, millis: u64) -> io::Result<Difference> {
    let (meta, is_later) = (file.metadata()?, |micros: i64| micros / 1000 > millis as i64);
    Ok(match () {
        () if creation_time(&meta).is_some_and(is_later) => Difference::Replaced,
        () if is_later(micros(meta.ctime(), meta.ctime_nsec())) => Difference::Changed,
        () => Difference::None,
    })
}
