//! An entry of the undo journal while it is being recorded. It writes the inverse of each change before the change.
//!
//! Files are known by inode here, as one file can have several paths. Every method blocks.

mod in_place;
mod tracked_file;
mod tracking;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::{Metadata, MetadataExt};

use super::content::ContentWriter;
use super::ending::Ending;
use super::entry::create_folder;
use super::format::{Attributes, Header, KeptFile, Record, StoredBytes};
use super::last_states::LastStates;
use super::log::{Line, Log, Status};
use super::net_changes::NetChanges;
use super::space::Space;
use crate::broker::fs::mounts::Mounts;
use crate::broker::fs::root::Target;
use crate::broker::host_paths::{FileId, id_of};
use tracked_file::{Coverage, TrackedFile};

/// These two bound the memory and the disk that one step's log can take.
const MAX_RECORDS: usize = 1_000_000;
const MAX_LOG_BYTES: u64 = 512 << 20;
const MAX_REMEMBERED_PROBLEMS: usize = 5;

/// A change that is about to be made to a mount.
#[derive(Clone, Copy)]
pub enum Intent<'a> {
    Create {
        target: &'a Target,
        is_folder: bool,
    },
    /// A hard link to a file that the journal has kept is made at the target.
    Link(&'a Target),
    Remove(&'a Target),
    Rename {
        from: &'a Target,
        to: &'a Target,
    },
    /// A temporary file, which the journal does not know of, is renamed to the target.
    Replace(&'a Target),
    SetMode(&'a Target),
    /// Changes an open file. The bytes from `start` to `end` are overwritten or cut off.
    Modify {
        file: &'a File,
        start: u64,
        end: u64,
    },
}

/// What to do about a change whose old content cannot be kept.
#[derive(Clone, Copy, PartialEq)]
pub enum IfUnkept {
    Refuse,
    Proceed,
}

/// Changes that the journal could not cover, each with the reason. Only the first few are kept.
#[derive(Default, Clone, PartialEq)]
pub struct Problems {
    pub refused: Vec<(PathBuf, String)>,
    /// These were made, and cannot be undone.
    pub permanent: Vec<(PathBuf, String)>,
}

pub struct Recording {
    /// The error if the entry could not be created. Changes that destroy nothing are then still made.
    pub files: Result<EntryFiles, String>,
    pub header: Header,
    pub problems: Problems,
    /// Whether a change was made that cannot be reverted. The entry's other changes may then hold its only result.
    pub has_permanent_change: bool,
    /// Whether a change is missing from the log, so that no record can be trusted to name the right file.
    is_incomplete: bool,
    /// The choice of the change in progress.
    if_unkept: IfUnkept,
    mounts: Mounts,
    space: Arc<Space>,
    net: NetChanges,
    tracked: HashMap<FileId, TrackedFile>,
    record_count: usize,
    folder_renames: u64,
}

pub struct EntryFiles {
    pub folder: PathBuf,
    pub log: Log,
    content: ContentWriter,
    last_states: LastStates,
}

impl Intent<'_> {
    fn path(&self) -> io::Result<PathBuf> {
        match self {
            Self::Create { target, .. }
            | Self::Link(target)
            | Self::Remove(target)
            | Self::Rename { from: target, .. }
            | Self::Replace(target)
            | Self::SetMode(target) => Ok(target.host_path.clone()),
            Self::Modify { file, .. } => crate::os::path_of(file),
        }
    }
}

fn too_many_changes() -> io::Error {
    io::Error::other(format!("a step may make at most {MAX_RECORDS} changes that can be undone"))
}

fn id_in(meta: &Metadata) -> FileId {
    (meta.dev(), meta.ino())
}

/// Returns `None` if nothing is at the target.
fn look_at(target: &Target) -> io::Result<Option<Metadata>> {
    match target.checked.dir.symlink_metadata(&target.checked.path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn remember(problems: &mut Vec<(PathBuf, String)>, path: &Path, error: &io::Error) {
    if problems.len() < MAX_REMEMBERED_PROBLEMS && problems.iter().all(|(other, _)| other != path) {
        problems.push((path.into(), error.to_string()));
    }
}

impl Recording {
    /// Begins an entry in the folder `journal`. `is_limited` is false for an undo, which `--max-undo` must not stop.
    pub fn begin(journal: &Path, header: Header, mounts: Mounts, space: Arc<Space>, is_limited: bool) -> Self {
        let create = |folder: PathBuf| {
            let open = || {
                io::Result::Ok((
                    Log::create(&folder, &header)?,
                    ContentWriter::new(folder.clone(), space.clone(), is_limited)?,
                ))
            };
            let (log, content) = open().inspect_err(|_| drop(std::fs::remove_dir_all(&folder)))?;
            Ok(EntryFiles { last_states: LastStates::new(&folder), folder, log, content })
        };
        let files = create_folder(journal).and_then(create);
        let files = files.map_err(|error| format!("the undo journal cannot be written: {error}"));
        let (problems, net, tracked) = Default::default();
        Self {
            files,
            header,
            problems,
            has_permanent_change: false,
            is_incomplete: false,
            if_unkept: IfUnkept::Refuse,
            mounts,
            space,
            net,
            tracked,
            record_count: 0,
            folder_renames: 0,
        }
    }

    /// Records `intent`, and then has `change` make it.
    pub fn record<T>(
        &mut self,
        intent: Intent,
        if_unkept: IfUnkept,
        change: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.if_unkept = if_unkept;
        if self.record_count >= MAX_RECORDS {
            self.handle_unlogged(&intent.path()?, too_many_changes())?;
            return change();
        }
        let mut lines = Vec::new();
        let prepared = self.prepare(intent, &mut lines);
        self.set_changing(true);
        let outcome = prepared.and_then(|()| change());
        match &outcome {
            Ok(_) => lines.iter().for_each(|line| self.net.apply(line)),
            Err(_) => lines.iter().for_each(|line| self.void(line)),
        }
        self.track_result(intent, &lines, outcome.is_ok());
        self.set_changing(false);
        outcome
    }

    /// Notes that the call with this label goes on with an entry that background code began.
    pub fn relabel(&mut self, label: &str) {
        if self.header.step.label != label {
            self.header.step.label = label.into();
            let _ = self.append(Status::Made, &Record::Call { label: label.into() });
        }
    }

    /// Notes that a file was closed other than by an exception.
    pub fn note_finished(&mut self, id: FileId) {
        self.tracked.entry(id).and_modify(|file| file.is_unfinished = false);
    }

    pub fn ending(&self) -> Ending {
        let is_ours = |id, found: &Attributes, _| {
            !self.is_incomplete && self.tracked.get(&id).is_some_and(|file| file.left_as.looks_like(found))
        };
        Ending::new(&self.net, &self.mounts, is_ours)
    }

    /// Whether the file at `path` was written and not closed in good order. SQLite finishes its own files.
    pub fn is_unfinished(&self, path: &Path) -> bool {
        let file = path.symlink_metadata().ok().and_then(|meta| self.tracked.get(&id_of(&meta)));
        file.is_some_and(|file| file.is_unfinished && !file.is_database)
    }

    fn set_changing(&self, is_changing: bool) {
        self.files.iter().for_each(|files| files.log.set_changing(is_changing));
    }

    fn files(&mut self) -> io::Result<&mut EntryFiles> {
        let files = self.files.as_mut().map_err(|error| io::Error::other(error.clone()))?;
        if files.log.len() < MAX_LOG_BYTES { Ok(files) } else { Err(too_many_changes()) }
    }

    fn append(&mut self, status: Status, record: &Record) -> io::Result<u64> {
        self.record_count += 1;
        let log = &mut self.files()?.log;
        let offset = log.append(status, record)?;
        let len = log.len() - offset;
        self.space.charge(len);
        Ok(offset)
    }

    /// Takes back the record of a change that failed.
    fn void(&mut self, line: &Line) {
        let (Ok(files), Some(offset)) = (&self.files, line.offset) else { return };
        let _ = files.log.set_status(offset, Status::Void);
        if let Record::Remove { kept, .. } = &line.record {
            files.content.discard(kept);
        }
    }

    /// Logs a change that destroys nothing. Such a change is made even if the entry could not be created.
    fn log_harmless(&mut self, path: &Path, record: Record) -> io::Result<Line> {
        let offset = match self.append(Status::Made, &record) {
            Ok(offset) => Some(offset),
            Err(error) if self.files.is_err() => {
                remember(&mut self.problems.permanent, path, &error);
                None
            }
            Err(error) => self.handle_unlogged(path, error).map(|()| None)?,
        };
        Ok(Line { offset, is_permanent: false, record })
    }

    /// Deals with the failure to log a change. The error refuses the change.
    fn handle_unlogged(&mut self, path: &Path, error: io::Error) -> io::Result<()> {
        self.handle_unkept(path, error)?;
        self.is_incomplete = true;
        Ok(())
    }

    /// Deals with the failure to keep a file's old content. The error refuses the change.
    fn handle_unkept(&mut self, path: &Path, error: io::Error) -> io::Result<()> {
        if self.if_unkept == IfUnkept::Proceed {
            remember(&mut self.problems.permanent, path, &error);
            self.has_permanent_change = true;
            return Ok(());
        }
        remember(&mut self.problems.refused, path, &error);
        Err(io::Error::new(
            ErrorKind::StorageFull,
            format!("its old content cannot be kept for undo: {error}. To go ahead without undo, pass `permanent`"),
        ))
    }

    /// Logs the records of `intent`. Those of a change to a folder's entries go in `lines`, to be voided if it fails.
    fn prepare(&mut self, intent: Intent, lines: &mut Vec<Line>) -> io::Result<()> {
        let missing = || io::Error::from_raw_os_error(libc::ENOENT);
        match intent {
            Intent::Create { target, .. } | Intent::Link(target) => {
                // After a crash, the record of a creation that was bound to fail would remove the existing file.
                if look_at(target)?.is_some() {
                    return Err(io::Error::from_raw_os_error(libc::EEXIST));
                }
                let (path, is_folder) = (&target.host_path, matches!(intent, Intent::Create { is_folder: true, .. }));
                lines.push(self.log_harmless(path, Record::Create { path: path.clone(), is_folder })?);
            }
            Intent::Remove(target) => lines.push(self.prepare_removal(target, &look_at(target)?.ok_or_else(missing)?)?),
            Intent::Replace(target) => {
                lines.extend(look_at(target)?.map(|old| self.prepare_removal(target, &old)).transpose()?);
                let path = target.host_path.clone();
                lines.push(self.log_harmless(&target.host_path, Record::Create { path, is_folder: false })?);
            }
            Intent::Rename { from, to } => {
                let moved = look_at(from)?.ok_or_else(missing)?;
                match look_at(to)? {
                    // A rename between two hard links to one file does nothing.
                    Some(replaced) if id_in(&replaced) == id_in(&moved) && moved.nlink() > 1 => return Ok(()),
                    Some(_) if from.host_path == to.host_path => return Ok(()),
                    // On a file system that ignores case, both paths may be spellings of one name.
                    Some(replaced) if id_in(&replaced) == id_in(&moved) => {}
                    Some(replaced) => lines.push(self.prepare_removal(to, &replaced)?),
                    None => {}
                }
                self.check_for_other_writer(&from.host_path, &moved)?;
                let (old, from, to) = (Attributes::of(&moved), from.host_path.clone(), to.host_path.clone());
                lines.push(self.log_harmless(&from.clone(), Record::Rename { from, to, old })?);
            }
            Intent::SetMode(target) => self.log_modify(&target.host_path, &look_at(target)?.ok_or_else(missing)?)?,
            Intent::Modify { file, start, end } => self.prepare_to_modify(file, start..end)?,
        }
        Ok(())
    }

    fn prepare_removal(&mut self, target: &Target, meta: &Metadata) -> io::Result<Line> {
        self.check_for_other_writer(&target.host_path, meta)?;
        let (path, old) = (&target.host_path, Attributes::of(meta));
        let record = |kept| Record::Remove { path: path.clone(), old, kept };
        if let Some(TrackedFile { coverage: Coverage::New { create }, .. }) = self.tracked.get(&id_in(meta)) {
            // A temporary file needs no record: `track_result` voids that of its creation.
            if create.as_ref().is_some_and(|(_, created, renames)| created == path && *renames == self.folder_renames) {
                return Ok(record(KeptFile::default()).into());
            }
            // An undo needs only some file to move back, and then removes it.
            let placeholder = KeptFile { copy: Some(StoredBytes::empty()), ..KeptFile::default() };
            let old = Attributes { size: 0, ..old };
            return self.log_harmless(path, Record::Remove { path: path.clone(), old, kept: placeholder });
        }
        let kept = self.files().and_then(|files| files.content.keep_file(&target.checked, meta)).map(record);
        let is_changed = |file: &TrackedFile| matches!(file.coverage, Coverage::Modified { .. });
        if meta.nlink() > 1
            && matches!(&kept, Ok(Record::Remove { kept: KeptFile { link: None, .. }, .. }))
            && self.tracked.get(&id_in(meta)).is_some_and(is_changed)
        {
            let error = io::Error::other("it can come back, but its other hard links keep the changes made to it");
            remember(&mut self.problems.permanent, path, &error);
        }
        let logged = kept.and_then(|record| {
            let line = |offset| Line { offset: Some(offset), is_permanent: false, record: record.clone() };
            self.append(Status::Made, &record).map(line).inspect_err(|_| {
                if let (Ok(files), Record::Remove { kept, .. }) = (&self.files, &record) {
                    files.content.discard(kept);
                }
            })
        });
        logged.or_else(|error| {
            self.handle_unkept(path, error)?;
            let record = record(KeptFile::default());
            let offset = self.append(Status::Permanent, &record).ok();
            self.is_incomplete |= offset.is_none();
            Ok(Line { offset, is_permanent: true, record })
        })
    }

    /// Logs a file's old attributes, unless the entry has them.
    fn log_modify(&mut self, path: &Path, meta: &Metadata) -> io::Result<()> {
        self.check_for_other_writer(path, meta)?;
        if self.tracked.get(&id_in(meta)).is_some_and(|file| !matches!(file.coverage, Coverage::Untouched)) {
            return Ok(());
        }
        let old = Attributes::of(meta);
        self.note_state(meta);
        let line = self.log_harmless(path, Record::Modify { path: path.into(), old })?;
        self.net.apply(&line);
        // A folder gets a record for each change, as an undo needs the mode that it had at each point.
        if !meta.is_dir() {
            let coverage = Coverage::Modified { modify: line.offset, old_size: old.size, kept: BTreeMap::new() };
            self.tracked
                .insert(id_in(meta), TrackedFile { left_as: old, coverage, is_unfinished: false, is_database: false });
        }
        Ok(())
    }
}
