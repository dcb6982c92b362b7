//! The log of one journal entry: a line of JSON for each record, after one byte that gives the line's status.
//!
//! A status is changed in place, which takes no room and so works on a full disk. The process that is recording an
//! entry holds a lock on its log. Every method blocks.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::Serialize;

use super::format::{FORMAT, FileTime, Header, Record};

const LOG: &str = "log";
/// The status of the header says whether a change to a mount is in progress.
const IDLE: u8 = b'.';
const CHANGING: u8 = b'*';
const ROLLING_BACK: u8 = b'<';
/// How long after its record a change may reach the mount.
const MAX_CHANGE_DELAY_NANOS: i64 = 500_000_000;
/// How far the times of two files may be out of order, as the kernel's clock for files is coarse.
const CLOCK_TICK_NANOS: i64 = 20_000_000;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Status {
    Made = b'+',
    /// The change failed, or has been reverted.
    Void = b'-',
    /// The change was made without keeping the old content, so it cannot be reverted.
    Permanent = b'!',
}

/// A record whose change was made.
pub struct Line {
    /// Where the line begins in the log. `None` for a record that is not in the log.
    pub offset: Option<u64>,
    pub is_permanent: bool,
    pub record: Record,
}

pub struct Log {
    file: File,
    len: u64,
}

impl From<Record> for Line {
    fn from(record: Record) -> Self {
        Self { offset: None, is_permanent: false, record }
    }
}

pub fn damaged(error: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the undo journal is damaged ({error})"))
}

impl Log {
    pub fn create(folder: &Path, header: &Header) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create_new(true).open(folder.join(LOG))?;
        file.lock()?;
        let mut log = Self { file, len: 0 };
        log.append_line(IDLE, header)?;
        Ok(log)
    }

    /// Locks an existing log. Returns `None` if a running process is recording it.
    pub fn open(folder: &Path) -> io::Result<Option<Self>> {
        let file = OpenOptions::new().read(true).write(true).open(folder.join(LOG))?;
        let len = file.metadata()?.len();
        // An empty log has only just been created, and is about to be locked.
        Ok((len > 0 && file.try_lock().is_ok()).then_some(Self { file, len }))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns the offset of the new line.
    pub fn append(&mut self, status: Status, record: &Record) -> io::Result<u64> {
        self.append_line(status as u8, record)
    }

    fn append_line(&mut self, status: u8, value: &impl Serialize) -> io::Result<u64> {
        let mut line = vec![status];
        serde_json::to_writer(&mut line, value)?;
        line.push(b'\n');
        let offset = self.len;
        self.file.write_all_at(&line, offset).inspect_err(|_| drop(self.file.set_len(offset)))?;
        self.len += line.len() as u64;
        Ok(offset)
    }

    pub fn set_status(&self, offset: u64, status: Status) -> io::Result<()> {
        self.file.write_all_at(&[status as u8], offset)
    }

    /// Call this before and after each change to a mount. It moves the log's time, for [`Self::last_change`].
    pub fn set_changing(&self, is_changing: bool) {
        // After a failure, a crash only makes the change look like another writer's.
        let _ = self.file.write_all_at(&[if is_changing { CHANGING } else { IDLE }], 0);
    }

    /// Call this before each part of a rollback of the entry.
    pub fn set_rolling_back(&self) {
        let _ = self.file.write_all_at(&[ROLLING_BACK], 0);
    }

    /// The times at which the log's dead writer may have made a change without noting the state that it left. The end
    /// of the range is the latest time at which the writer can have changed a mount.
    pub fn last_change(&self) -> io::Result<Range<FileTime>> {
        let (meta, mut status) = (self.file.metadata()?, [0]);
        self.file.read_exact_at(&mut status, 0)?;
        let after = |nanos: i64| {
            let nanos = meta.mtime_nsec() + nanos;
            (meta.mtime() + nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000))
        };
        Ok(match status {
            [CHANGING] => after(-CLOCK_TICK_NANOS)..after(MAX_CHANGE_DELAY_NANOS),
            [ROLLING_BACK] => (0, 0)..after(MAX_CHANGE_DELAY_NANOS),
            _ => after(0)..after(0),
        })
    }
}

/// Reads the header and the records that are not void. A last line that was cut short describes no change.
pub fn read(folder: &Path) -> io::Result<(Header, Vec<Line>)> {
    let (mut reader, mut text) = (BufReader::new(File::open(folder.join(LOG))?), Vec::new());
    let mut offset = reader.read_until(b'\n', &mut text)? as u64;
    let header: Header = serde_json::from_slice(text.get(1..).unwrap_or_default()).map_err(damaged)?;
    if header.format != FORMAT {
        return Err(io::Error::other(format!("a later version of this server wrote it, in format {}", header.format)));
    }
    let mut lines = Vec::new();
    loop {
        text.clear();
        let len = reader.read_until(b'\n', &mut text)? as u64;
        let [status, json @ .., b'\n'] = &text[..] else { return Ok((header, lines)) };
        if *status != Status::Void as u8 {
            let record = serde_json::from_slice(json).map_err(damaged)?;
            lines.push(Line { offset: Some(offset), is_permanent: *status == Status::Permanent as u8, record });
        }
        offset += len;
    }
}
