//! Rolls back the changes of a call that was killed, or of a file tool that failed, so that it changes nothing.
//!
//! Unlike an undo, a rollback is not recorded. It therefore needs no room on the disk, and cannot be redone.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::databases;
use super::plan::{EntryRecords, Obstacle, Planner};
use super::revert::Reverter;
use crate::broker::fs::journal::describe;
use crate::broker::fs::journal::ending::Ending;
use crate::broker::fs::journal::format::Record;
use crate::broker::fs::journal::log::{self, Line, Log};
use crate::broker::fs::journal::net_changes::{NetChanges, group};
use crate::broker::fs::journal::recorder::{Recorder, StepReport};
use crate::broker::fs::journal::recording::Recording;
use crate::broker::fs::journal::steps::Journal;
use crate::broker::fs::locks::InheritedLocks;
use crate::broker::fs::mounts::Mounts;
use crate::broker::host_paths::FileId;

/// What a rollback did. Paths are as code sees them.
#[derive(Clone, Default, PartialEq)]
pub struct FileRollback {
    /// False if undo of files is off, so that any changes stay.
    pub is_on: bool,
    /// What the call had done to files, in words, or nothing.
    pub changes: String,
    /// Whether nothing was reverted, because a file was destroyed for good. A file that the call made from that one may
    /// be its only copy.
    pub all_stay: bool,
    /// The files that did not go back, each with the reason.
    pub left: Vec<(String, String)>,
    /// The step that holds the changes to those files.
    pub step: Option<u64>,
    /// The files that were restored in place.
    pub restored: Vec<FileId>,
}

/// Reverts all of an entry that can be, without recording that. `ends` are its last records, if the log lacks them.
/// Returns the files that were left, each with the reason. Blocks.
pub(super) fn revert_unrecorded(
    (folder, log): (&Path, &Log),
    ends: Vec<Line>,
    mounts: &Mounts,
    lock: Option<&InheritedLocks>,
    restored: &mut Vec<FileId>,
) -> io::Result<Vec<(PathBuf, Obstacle)>> {
    let entry = EntryRecords::new(folder, log::read(folder)?.1.into_iter().chain(ends).collect());
    let mut planner = Planner::new(mounts);
    let mut plan = planner.plan(&entry, |_| true, |_, _| false);
    let (_locks, in_use) =
        lock.map(|inherited| databases::lock_all(mounts, &planner.databases, inherited)).unwrap_or_default();
    // Another connection may have committed before the locks were taken.
    if lock.is_some() && !planner.databases.is_empty() {
        planner = Planner::new(mounts);
        plan = planner.plan(&entry, |_| true, |path, _| in_use.iter().any(|database| database == path));
    }
    let recorder = Recorder::unrecorded();
    let reverter =
        Reverter { mounts, recorder: &recorder, entry: &entry, log_to_mark: Some(log), is_entry_kept: false };
    let failure = reverter.revert(&plan, restored).err();
    let failure =
        failure.map(|(path, error)| (path, Obstacle::Unreachable(format!("{error}; the rollback stopped here"))));
    Ok(failure.into_iter().chain(planner.conflicts).collect())
}

impl Recorder {
    /// Closes the recorder, waits for any change in progress, and reverts all changes since the last step ended.
    pub async fn roll_back(self: &Arc<Self>) -> FileRollback {
        self.close();
        let recorder = self.clone();
        let roll_back = move || {
            let (journal, recording) = (recorder.journal.as_ref()?, recorder.take_recording());
            let locks = std::mem::take(&mut *recorder.inherited_locks.lock());
            let nothing = FileRollback { is_on: journal.is_on(), ..FileRollback::default() };
            Some(recording.map_or(nothing, |recording| roll_back(journal, recording, &locks)))
        };
        tokio::task::spawn_blocking(roll_back).await.ok().flatten().unwrap_or_default()
    }
}

/// Blocks.
fn roll_back(journal: &Journal, recording: Recording, locks: &InheritedLocks) -> FileRollback {
    let (ending, names) = (recording.ending(), journal.path_names());
    let changes = describe::changes(&group(ending.changes.clone()), names, usize::MAX);
    let all_stay = recording.has_permanent_change;
    let mut rollback = FileRollback { is_on: true, changes, all_stay, ..FileRollback::default() };
    let mut left = recording.problems.permanent;
    if let (Ok(files), true) = (&recording.files, all_stay) {
        let header = recording.header.without_variables();
        rollback.step = Some(journal.seal(files.folder.clone(), header, ending, true).number);
    } else if let Ok(files) = &recording.files {
        let records = ending.records;
        let other_writers =
            Vec::from_iter(records.iter().filter(|it| matches!(it, Record::OtherWriter { .. })).cloned());
        let ends = records.into_iter().map(Line::from).collect();
        let entry = (&*files.folder, &files.log);
        match revert_unrecorded(entry, ends, &journal.mounts, Some(locks), &mut rollback.restored) {
            Ok(conflicts) if conflicts.is_empty() => journal.remove(&files.folder),
            outcome => {
                let conflicts =
                    outcome.unwrap_or_else(|error| vec![(PathBuf::new(), Obstacle::Unreachable(error.to_string()))]);
                // What was not reverted stays as a step, so that its old content can still be read or restored.
                let lines = log::read(&files.folder).map(|(_, lines)| lines).unwrap_or_default();
                let mut ending = Ending::new(&NetChanges::of(&lines), &journal.mounts, |_, _, _| true);
                let changed =
                    conflicts.iter().filter(|(_, obstacle)| matches!(obstacle, Obstacle::Changed | Obstacle::InUse));
                ending
                    .records
                    .extend(changed.map(|(path, _)| Record::OtherWriter { path: path.clone() }).chain(other_writers));
                rollback.step =
                    Some(journal.seal(files.folder.clone(), recording.header.without_variables(), ending, true).number);
                left.retain(|(path, _)| conflicts.iter().all(|(other, _)| other != path));
                left.extend(conflicts.into_iter().map(|(path, obstacle)| (path, obstacle.to_string())));
            }
        }
    }
    FileRollback { left: left.into_iter().map(|(path, reason)| (names.name(&path), reason)).collect(), ..rollback }
}

impl Journal {
    /// Runs a step that the server makes itself, such as a `write_file` to a mount. `work` may block. If it fails, its
    /// changes are rolled back.
    pub async fn run_step(
        self: Arc<Self>,
        label: String,
        is_permanent: bool,
        work: impl FnOnce(&Recorder) -> io::Result<()> + Send + 'static,
    ) -> io::Result<StepReport> {
        // The step has a task of its own, so that its entry is ended even if the caller gives up.
        let step = async move {
            let recorder = Recorder::new(self);
            recorder.begin_step(label, false, is_permanent).await;
            let worker = recorder.clone();
            match crate::blocking::blocking(move || work(&worker)).await {
                Ok(()) => Ok(recorder.end_step(false).await),
                Err(error) => {
                    recorder.roll_back().await;
                    Err(error)
                }
            }
        };
        tokio::spawn(step).await?
    }
}
