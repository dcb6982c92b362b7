//! An `undo` or a `redo` of files. Both revert journal entries, and record that in new entries, so each can be reversed
//! by the other and survives a crash. The session moves its variables to match. Every method blocks.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};

use super::databases::{self, DatabaseChange, is_in_use};
use super::history::{History, StepInfo};
use super::plan::{EntryRecords, Obstacle, Planner};
use super::revert::Reverter;
use super::rollback::revert_unrecorded;
use super::selection::Selection;
use crate::broker::fs::journal::describe::PathNames;
use crate::broker::fs::journal::entry::{Entry, name_of};
use crate::broker::fs::journal::format::{Header, Micros, Purpose, Record, Summary, now};
use crate::broker::fs::journal::log::{Line, Log};
use crate::broker::fs::journal::recorder::Recorder;
use crate::broker::fs::journal::recording::{IfUnkept, Recording};
use crate::broker::fs::locks::InheritedLocks;
use crate::broker::host_paths::FileId;

const MAX_CONFLICTS_NAMED: usize = 20;

/// What to reverse.
#[derive(Clone)]
pub enum ReversalTarget {
    /// This step and all later ones, or with `None` the last step.
    UndoSince(Option<u64>),
    /// The changes to one path on the host since a step, or with `None` the last changes to it.
    UndoPath(PathBuf, Option<u64>),
    /// The last undo.
    Redo,
    /// The files of one step, whatever came later.
    UndoOnly(u64),
    RedoOnly(u64),
}

#[derive(Clone, Copy)]
pub struct ReversalOptions {
    /// Whether to do the rest if some files cannot go back.
    pub skip_changed: bool,
    /// Whether to go on if the present content cannot be kept, which rules out reversing this in turn.
    pub is_permanent: bool,
    /// Whether to word messages for the command line, with its flags and the host's paths.
    pub is_command_line: bool,
}

/// An undo or redo whose entries have been chosen.
pub struct Reversal {
    history: History,
    /// The entries to revert, in that order.
    entries: Vec<Entry>,
    /// For an undo of one path: the lines that concern it, with the entries numbered from the last.
    selection: Option<Selection>,
    pub direction: Direction,
    /// The time of the undo that this is, or that it takes back.
    pub operation: Micros,
    /// The steps that go back or come back, oldest first. For one path, the step that it goes back to before.
    pub steps: Vec<StepInfo>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Undo,
    PathUndo,
    Redo,
    /// Takes back an undo of one path.
    PathRedo,
}

/// The result of a reversal.
#[derive(Default)]
pub struct Reversed {
    /// The files that were left as they are, each with the reason, in words.
    pub skipped: Option<String>,
    /// The files that were restored in place.
    pub restored: Vec<FileId>,
    /// False if some of the content that was replaced could not be kept.
    pub is_reversible: bool,
}

/// The lines to revert of each entry, and the files that stand in the way.
type Plan = (Vec<Vec<usize>>, Vec<(PathBuf, Obstacle)>);

fn operation_of(entry: &Entry) -> Option<Micros> {
    match entry.summary.purpose {
        Purpose::Undo { operation } | Purpose::PathUndo { operation, .. } => Some(operation),
        Purpose::Step => None,
    }
}

impl Reversal {
    pub fn prepare(history: History, target: ReversalTarget) -> anyhow::Result<Self> {
        let (entries, steps) = Default::default();
        let mut reversal =
            Self { history, entries, selection: None, direction: Direction::Undo, operation: now(), steps };
        match target {
            ReversalTarget::UndoSince(first) => reversal.choose_undo(first, u64::MAX)?,
            ReversalTarget::UndoOnly(step) => reversal.choose_undo(Some(step), step)?,
            ReversalTarget::UndoPath(path, first) => reversal.choose_path(&path, first)?,
            ReversalTarget::Redo => reversal.choose_redo()?,
            ReversalTarget::RedoOnly(number) => {
                let (history, info) = (&reversal.history, reversal.history.step(number)?);
                ensure!(info.is_undone, "that step is not undone");
                reversal.entries = history.entries.iter().rev().filter(|it| it.number() == number).cloned().collect();
                (reversal.direction, reversal.steps) = (Direction::Redo, vec![info.clone()]);
            }
        }
        Ok(reversal)
    }

    fn choose_undo(&mut self, first: Option<u64>, last: u64) -> anyhow::Result<()> {
        let latest = self.history.steps.values().rfind(|info| !info.is_undone).map(|info| info.step.number);
        let first = first.or(latest).context("there is no step to undo")?;
        ensure!(!self.history.step(first)?.is_undone, "step {first} is already undone");
        self.steps =
            self.history.steps.range(first..=last).map(|(_, it)| it).filter(|it| !it.is_undone).cloned().collect();
        self.entries = self.history.entries_since(first).filter(|entry| entry.number() <= last).cloned().collect();
        Ok(())
    }

    fn choose_path(&mut self, path: &Path, first: Option<u64>) -> anyhow::Result<()> {
        let name = self.history.journal.path_names().name(path);
        let first = match first {
            Some(first) => first,
            None => self
                .last_step_that_changed(path)?
                .with_context(|| format!("no step that is kept has changed {name}"))?,
        };
        let info = self.history.step(first)?.clone();
        ensure!(!info.is_undone, "step {first} is already undone");
        if let Some(pruned) = self.history.first_pruned_since(first) {
            bail!("the old content of step {pruned} is no longer kept");
        }
        self.entries = self.history.entries_since(first).cloned().collect();
        let mut selection = Selection::new(path);
        for entry in self.entries.iter().rev() {
            selection.add_entry(&entry.lines()?);
        }
        if let Some(folder) = &selection.moved_ancestor {
            let folder = self.history.journal.path_names().name(folder);
            bail!("{name} cannot go back alone, as its folder was moved; pass the path {folder}");
        }
        let is_changed = (0..self.entries.len()).any(|index| selection.has_any_of(index));
        ensure!(is_changed, "neither step {first} nor a later one has changed {name}");
        (self.direction, self.selection, self.steps) = (Direction::PathUndo, Some(selection), vec![info]);
        Ok(())
    }

    /// The latest step that changed `path`, apart from the steps that an undo of that path has gone back through.
    fn last_step_that_changed(&self, path: &Path) -> io::Result<Option<u64>> {
        let mut undone_from = u64::MAX;
        for entry in self.history.entries_since(0) {
            let mut selection = Selection::new(path);
            selection.add_entry(&entry.lines()?);
            match entry.summary.purpose {
                _ if !selection.has_any_of(0) && selection.moved_ancestor.is_none() => {}
                Purpose::PathUndo { before_step, .. } => undone_from = undone_from.min(before_step),
                _ if entry.number() < undone_from => return Ok(Some(entry.number())),
                _ => {}
            }
        }
        Ok(None)
    }

    fn choose_redo(&mut self) -> anyhow::Result<()> {
        let history = &self.history;
        let in_memory = history.journal.memory.lock().undos.last().cloned();
        let last_step = history.steps.values().map(|info| info.step.time).max().unwrap_or(0);
        let on_disk = history.entries.iter().filter_map(operation_of).filter(|operation| *operation > last_step);
        let latest = on_disk.chain(in_memory.iter().map(|(operation, _)| *operation)).max();
        self.operation = latest.context("there is no undo to take back; a new step rules that out")?;
        self.entries =
            history.entries.iter().rev().filter(|it| operation_of(it) == Some(self.operation)).cloned().collect();
        let numbers = in_memory.filter(|(operation, _)| *operation == self.operation).map(|(_, numbers)| numbers);
        let is_redone = |number: &u64| {
            numbers.iter().flatten().any(|it| it == number) || self.entries.iter().any(|it| it.number() == *number)
        };
        self.steps =
            history.steps.iter().filter(|(number, _)| is_redone(number)).map(|(_, info)| info.clone()).collect();
        self.direction =
            if self.entries.iter().any(Entry::is_in_effect) { Direction::PathRedo } else { Direction::Redo };
        Ok(())
    }

    fn names(&self, options: ReversalOptions) -> PathNames<'_> {
        if options.is_command_line { PathNames::Host } else { self.history.journal.path_names() }
    }

    /// Whether the line with index `line` of the entry with index `entry` is to be reverted.
    fn is_selected(&self, entry: usize, line: usize) -> bool {
        self.selection.as_ref().is_none_or(|selection| selection.has(self.entries.len() - 1 - entry, line))
    }

    fn plan(&self, planner: &mut Planner, is_in_use: impl Fn(&Path, DatabaseChange) -> bool) -> io::Result<Plan> {
        let mut indices = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let records = EntryRecords::new(&entry.folder, entry.lines()?);
            indices.push(planner.plan(&records, |line| self.is_selected(index, line), &is_in_use));
        }
        Ok((indices, std::mem::take(&mut planner.conflicts).into_iter().collect()))
    }

    /// Names what stands in the way. That is an error unless `skip_changed` is set.
    fn check_obstacles(
        &self,
        conflicts: &[(PathBuf, Obstacle)],
        options: ReversalOptions,
    ) -> anyhow::Result<Option<String>> {
        let pruned = self.steps.iter().filter(|info| info.is_pruned);
        let pruned =
            pruned.map(|info| format!("the files of step {} (their old content is not kept here)", info.step.number));
        let files = conflicts.iter().map(|(path, obstacle)| format!("{} ({obstacle})", self.names(options).name(path)));
        let mut all = Vec::from_iter(pruned.chain(files));
        if all.len() > MAX_CONFLICTS_NAMED {
            let more = all.split_off(MAX_CONFLICTS_NAMED).len();
            all.push(format!("and {more} more"));
        }
        let how = if options.is_command_line { "--skip-changed" } else { "skip_changed: true" };
        ensure!(
            all.is_empty() || options.skip_changed,
            "nothing was changed, as these cannot go back: {}. To leave them as they are and do the rest, pass {how}",
            all.join(", ")
        );
        Ok((!all.is_empty()).then(|| all.join(", ")))
    }

    /// Fails as [`Self::apply`] would before it changes anything. Returns what would be skipped.
    pub fn check(&self, options: ReversalOptions) -> anyhow::Result<Option<String>> {
        let (mounts, locks) = (&self.history.mounts, InheritedLocks::default());
        let (_, conflicts) =
            self.plan(&mut Planner::new(mounts), |path, change| is_in_use(mounts, path, change, &locks))?;
        self.check_obstacles(&conflicts, options)
    }

    /// Reverts the entries: all of them, or after an error none. `locks` are those of the guest that will be replaced.
    pub fn apply(&self, options: ReversalOptions, locks: &InheritedLocks) -> anyhow::Result<Reversed> {
        let mounts = &self.history.mounts;
        let mut planner = Planner::new(mounts);
        // The databases are only looked at first, as locking one would change the lock of a guest that may yet stay.
        let (mut plans, mut conflicts) =
            self.plan(&mut planner, |path, change| is_in_use(mounts, path, change, locks))?;
        self.check_obstacles(&conflicts, options)?;
        let (_locks, in_use) = databases::lock_all(mounts, &planner.databases, locks);
        if !planner.databases.is_empty() {
            // Another connection may have committed before the locks were taken.
            let is_unlocked =
                |path: &Path, change| planner.databases.get(path) < Some(&change) || in_use.iter().any(|it| it == path);
            (plans, conflicts) = self.plan(&mut Planner::new(mounts), is_unlocked)?;
        }
        let skipped = self.check_obstacles(&conflicts, options)?;
        let mut reversed = Reversed { skipped, is_reversible: true, ..Reversed::default() };
        let mut made = Vec::new();
        if let Err(error) = self.revert_all(&plans, options, &mut made, &mut reversed) {
            return Err(self.take_back(made, error));
        }
        self.commit(&made, &plans, &reversed);
        Ok(reversed)
    }

    /// Reverts each entry by its plan, and adds the entries that record this to `made`, also after an error.
    fn revert_all(
        &self,
        plans: &[Vec<usize>],
        options: ReversalOptions,
        made: &mut Vec<Entry>,
        reversed: &mut Reversed,
    ) -> anyhow::Result<()> {
        let (journal, mounts) = (&self.history.journal, &self.history.mounts);
        let Some(space) = &journal.space else { return Ok(()) };
        let if_unkept = if options.is_permanent { IfUnkept::Proceed } else { IfUnkept::Refuse };
        let mut work = Vec::from_iter(self.entries.iter().zip(plans));
        // An undo of one path is a single entry, which joins the latest step that it goes back through.
        let is_path_undo = self.direction == Direction::PathUndo;
        work.retain(|(_, plan)| !is_path_undo || !plan.is_empty());
        for group in work.chunks(if is_path_undo { usize::MAX } else { 1 }) {
            let newest = group.iter().map(|(entry, _)| *entry).max_by_key(|entry| entry.number()).unwrap_or(group[0].0);
            let header = Header { is_new_step: false, ..newest.summary.header.clone() };
            let recording = Recording::begin(&journal.folder, header, mounts.clone(), space.clone(), false);
            if let (Err(error), IfUnkept::Refuse) = (&recording.files, if_unkept) {
                bail!("{error}. To go ahead with no way to reverse this, pass `permanent`");
            }
            let recorder = Recorder::of_recording(recording, if_unkept);
            let outcome = group.iter().try_for_each(|(entry, plan)| {
                let entry = &EntryRecords::new(&entry.folder, entry.lines()?);
                let reverter =
                    Reverter { mounts, recorder: &recorder, entry, log_to_mark: None, is_entry_kept: is_path_undo };
                let failed = |(path, error): (PathBuf, _)| {
                    anyhow!("cannot restore {}: {error}", self.names(options).name(&path))
                };
                reverter.revert(plan, &mut reversed.restored).map_err(failed)
            });
            let recording = recorder.take_recording().context("the recording has gone")?;
            reversed.is_reversible &= recording.problems.permanent.is_empty() && recording.files.is_ok();
            made.extend(self.seal(recording, newest, outcome.is_ok()));
            outcome?;
        }
        Ok(())
    }

    /// Ends the entry that records the reverting of `reverted`. Returns `None` if it could not be written at all.
    fn seal(&self, recording: Recording, reverted: &Entry, is_complete: bool) -> Option<Entry> {
        let (ending, folder) = (recording.ending(), recording.files.as_ref().ok()?.folder.clone());
        let mut summary = ending.summary(&folder, recording.header.clone());
        let (reverts, changes) = (Some(name_of(&reverted.folder).into()), reverted.summary.changes.clone());
        summary = match self.direction {
            // Half of a reversal is just one more change by the step, which `take_back` reverts.
            _ if !is_complete => summary,
            Direction::Undo => {
                Summary { purpose: Purpose::Undo { operation: self.operation }, reverts, changes, ..summary }
            }
            Direction::Redo => Summary { reverts, ..summary },
            Direction::PathUndo => {
                let before_step = self.steps.first().map_or(0, |info| info.step.number);
                Summary { purpose: Purpose::PathUndo { operation: self.operation, before_step }, ..summary }
            }
            // This entry and the one that it reverts cancel out, so `commit` removes both.
            Direction::PathRedo => Summary { purpose: Purpose::Undo { operation: 0 }, reverts, ..summary },
        };
        Some(Entry::seal(folder, summary, ending.records))
    }

    /// After `error`, reverts the entries that were `made`, and says how the files stand.
    fn take_back(&self, made: Vec<Entry>, error: anyhow::Error) -> anyhow::Error {
        for entry in made.iter().rev() {
            let revert = || {
                let log = Log::open(&entry.folder)?.ok_or(io::Error::other("its log is locked"))?;
                let is_end = |line: &Line| {
                    line.offset.is_none() && matches!(line.record, Record::End { .. } | Record::OtherWriter { .. })
                };
                let ends = entry.lines()?.into_iter().filter(is_end).collect();
                revert_unrecorded((&entry.folder, &log), ends, &self.history.mounts, None, &mut Vec::new())
            };
            if !revert().is_ok_and(|left| left.is_empty()) {
                return anyhow!(
                    "{error:#}. Some files have gone back and others have not; the history shows which steps"
                );
            }
            self.history.journal.remove(&entry.folder);
        }
        anyhow!("nothing was changed: {error:#}")
    }

    /// Removes the entries that have been reverted, and notes which steps are undone.
    fn commit(&self, made: &[Entry], plans: &[Vec<usize>], reversed: &Reversed) {
        let journal = &self.history.journal;
        for (entry, plan) in self.entries.iter().zip(plans).filter(|_| self.direction != Direction::PathUndo) {
            // An entry that was reverted only in part holds the only old copy of the files that were skipped.
            if reversed.skipped.is_none() || entry.keep_unreverted(plan).is_err() {
                journal.remove(&entry.folder);
            }
        }
        made.iter().filter(|_| self.direction == Direction::PathRedo).for_each(|entry| journal.remove(&entry.folder));
        let is_undone = match self.direction {
            Direction::Undo => true,
            Direction::Redo => false,
            Direction::PathUndo | Direction::PathRedo => return,
        };
        let (numbers, mut memory) =
            (Vec::from_iter(self.steps.iter().map(|info| info.step.number)), journal.memory.lock());
        memory.steps.iter_mut().filter(|it| numbers.contains(&it.step.number)).for_each(|it| it.is_undone = is_undone);
        memory.undos.retain(|(operation, _)| *operation != self.operation);
        memory.undos.extend(is_undone.then_some((self.operation, numbers)));
    }
}
