//! An entry of the undo journal on disk: a folder with the log and the old content of one run of changes.
//!
//! The folder is named `open-ID` while changes are being recorded. It is renamed to `STEP-ID` once it has its summary.
//! Every function blocks.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::format::{FORMAT, Purpose, Record, Summary, now};
use super::last_states::LAST_STATES;
use super::log::{self, Line, Log, Status, damaged};
use crate::cache::key;
use crate::random::random_id;

const OPEN: &str = "open";
const SUMMARY: &str = "summary.json";
/// The records that were made as the entry ended, a line of JSON each.
const ENDS: &str = "ends";
/// This empty file marks an entry that was reverted only in part, and stays for the old content of the rest.
const SUPERSEDED: &str = "superseded";

/// An entry that has ended.
#[derive(Clone)]
pub struct Entry {
    pub folder: PathBuf,
    pub summary: Summary,
    /// The last records of an entry that is still named as open, because a full disk had no room for them.
    pub unwritten_ends: Option<Vec<Record>>,
}

/// Makes the folder of a new entry, and any above it, for the server's user alone.
pub fn create_folder(journal: &Path) -> io::Result<PathBuf> {
    let folder = journal.join(format!("{OPEN}-{}-{:.8}", now(), random_id()));
    let create = || DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    // Pruning may remove the journal's folder while it is empty.
    create().or_else(|_| create())?;
    Ok(folder)
}

/// The folders in `parent`, which need not exist.
pub fn subfolders(parent: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(parent) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Vec::new()),
        listing => {
            let folders = listing?.flatten().filter(|found| found.file_type().is_ok_and(|kind| kind.is_dir()));
            Ok(folders.map(|found| found.path()).collect())
        }
    }
}

pub fn name_of(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn is_open(folder: &Path) -> bool {
    name_of(folder).split('-').next() == Some(OPEN)
}

/// The step's number in the name of an entry that has ended.
pub fn step_number(folder: &Path) -> Option<u64> {
    name_of(folder).split_once('-')?.0.parse().ok()
}

impl Entry {
    /// Ends the open entry in `folder`. If the disk is full, the entry stays open there, and can still be reverted.
    pub fn seal(folder: PathBuf, summary: Summary, ends: Vec<Record>) -> Self {
        let number = summary.header.step.number;
        let sealed = folder.with_file_name(name_of(&folder).replacen(OPEN, &number.to_string(), 1));
        let write = || {
            let mut file = BufWriter::new(File::create(folder.join(ENDS))?);
            for record in &ends {
                serde_json::to_writer(&mut file, record)?;
                file.write_all(b"\n")?;
            }
            file.flush()?;
            fs::write(folder.join(SUMMARY), serde_json::to_vec(&summary)?)?;
            fs::rename(&folder, &sealed)?;
            let _ = fs::remove_file(sealed.join(LAST_STATES));
            io::Result::Ok(())
        };
        match write() {
            Ok(()) => Self { folder: sealed, summary, unwritten_ends: None },
            Err(_) => Self { folder, summary, unwritten_ends: Some(ends) },
        }
    }

    /// Returns `None` for an entry that is open, damaged or of a later format.
    pub fn read(folder: PathBuf) -> Option<Self> {
        step_number(&folder)?;
        let summary: Summary = serde_json::from_slice(&fs::read(folder.join(SUMMARY)).ok()?).ok()?;
        (summary.header.format == FORMAT).then_some(Self { folder, summary, unwritten_ends: None })
    }

    /// All of the entry's records, in order.
    pub fn lines(&self) -> io::Result<Vec<Line>> {
        let (_, mut lines) = log::read(&self.folder)?;
        if let Some(ends) = &self.unwritten_ends {
            lines.extend(ends.iter().cloned().map(Line::from));
            return Ok(lines);
        }
        let ends = io::BufReader::new(File::open(self.folder.join(ENDS))?);
        for record in serde_json::Deserializer::from_reader(ends).into_iter::<Record>() {
            lines.push(record.map_err(damaged)?.into());
        }
        Ok(lines)
    }

    pub fn number(&self) -> u64 {
        self.summary.header.step.number
    }

    /// The short name of the entry's step on the command line. It is unique among all sessions.
    pub fn step_id(&self) -> String {
        key(format!("{} {}", self.number(), self.summary.header.step.time))[..8].into()
    }

    /// Whether the entry's changes are part of its step, as opposed to taking the step back.
    pub fn is_in_effect(&self) -> bool {
        !matches!(self.summary.purpose, Purpose::Undo { .. })
    }

    /// Keeps the entry for the records that an undo skipped. `reverted` are the indices of its other lines.
    pub fn keep_unreverted(&self, reverted: &[usize]) -> io::Result<()> {
        let (lines, log) = (self.lines()?, Log::open(&self.folder)?.ok_or(ErrorKind::WouldBlock)?);
        let mut offsets = reverted.iter().filter_map(|index| lines[*index].offset);
        offsets.try_for_each(|offset| log.set_status(offset, Status::Void))?;
        self.mark_superseded()
    }

    pub fn is_superseded(&self) -> bool {
        self.folder.join(SUPERSEDED).exists()
    }

    pub fn mark_superseded(&self) -> io::Result<()> {
        File::create(self.folder.join(SUPERSEDED)).map(drop)
    }
}
