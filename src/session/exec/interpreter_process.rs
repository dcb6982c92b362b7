//! The process of an interpreter that has started. `interpreter.rs` owns one, and replaces it when it is lost.
//!
//! It consists of the worker (the server's handle on the guest that runs the code), the checkpoint to roll back to, and
//! the worker's activity between calls. "Background code" is the threads, tasks, timers and child processes that a call
//! leaves running. To freeze a worker is to stop its process with a signal until the next call.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::call::Call;
use super::supervision::{CallContext, WATCH_INTERVAL, WorkerLoss, is_over_memory_limit, supervise};
use crate::broker::{FileId, Recorder};
use crate::config::Limits;
use crate::os::ProcessUsage;
use crate::pool::{Checkpoint, CodeWorker, WorkerCopier, WorkerCopy};
use crate::session::output::note::{Note, Recovery};
use crate::session::output::transcript::Transcript;
use crate::wire::{Order, Task, TaskEnding};

/// The processor time that background code may use between two calls, unless `--timeout` is less.
const BACKGROUND_CODE_CPU_BUDGET: Duration = Duration::from_secs(5);
/// How long an idle worker runs on before it is frozen. It rehearses meanwhile (see [`InterpreterProcess::rehearse`]),
/// and a quick next call does not have to wake it.
const FREEZE_DELAY: Duration = Duration::from_millis(200);
/// How many bytes of memory running code is assumed to change each second, where that cannot be measured.
const ASSUMED_WRITE_BYTES_PER_SECOND: f64 = 1e9;

pub struct InterpreterProcess {
    worker: CodeWorker,
    rollback_point: RollbackPoint,
    activity: WorkerActivity,
    /// Stays set if a call was abandoned, after which the worker can take no other.
    is_in_call: bool,
    /// Whether the worker has run no call yet, and is no copy of a worker that has.
    is_clean: bool,
    /// The databases that the last call left locked.
    locked_databases: BTreeSet<String>,
    /// The worker's memory usage when [`Self::take_changed_bytes`] was last called.
    last_usage: Option<ProcessUsage>,
    /// Notes for the next reply, on what this worker lacks of the worker that it was copied or restored from.
    pub notes: Vec<String>,
}

/// What the session goes back to if it loses its worker.
pub struct RollbackPoint {
    /// Without a checkpoint, the session goes back to its save, or to a clean interpreter.
    checkpoint: Option<Checkpoint>,
    /// How many finished calls a rollback would lose.
    calls_behind: u32,
}

/// What the worker does between calls.
#[derive(Clone, Copy)]
enum WorkerActivity {
    /// The worker has no background code, and runs nothing.
    Idle,
    /// The worker has no background code, and will be frozen at `until`.
    AwaitingFreeze {
        until: Instant,
    },
    BackgroundCodePaused,
    /// The background code was resumed at `since`, when the worker had used `cpu` of processor time.
    BackgroundCodeRunning {
        since: Instant,
        cpu: Duration,
    },
}

/// What can go wrong between calls.
pub enum FailureBetweenCalls {
    WorkerLost(WorkerLoss),
    CheckpointDied,
}

impl InterpreterProcess {
    /// Wraps a clean worker, which has run no user's code.
    pub fn new(worker: CodeWorker) -> Self {
        Self::from_checkpoint(WorkerCopy { worker, restored: None }, None)
    }

    /// Wraps a copy of `checkpoint`, or with `None` a clean worker. The checkpoint's background code is not resumed
    /// before the next call, as it may be what failed.
    pub fn from_checkpoint(copy: WorkerCopy, checkpoint: Option<Checkpoint>) -> Self {
        let is_clean = checkpoint.is_none();
        Self { is_clean, ..Self::from_copy(copy, RollbackPoint { checkpoint, calls_behind: 0 }, WorkerActivity::Idle) }
    }

    fn from_copy(
        WorkerCopy { worker, restored }: WorkerCopy,
        rollback_point: RollbackPoint,
        activity: WorkerActivity,
    ) -> Self {
        let notes = restored
            .into_iter()
            .flat_map(|restored| restored.notes)
            .chain(worker.access.notes_on_stale_files())
            .collect();
        Self {
            last_usage: worker.process.usage(),
            worker,
            rollback_point,
            activity,
            is_in_call: false,
            is_clean: false,
            locked_databases: BTreeSet::new(),
            notes,
        }
    }

    /// Wraps a worker that was restored from the session's save. A rollback goes to that save until there is a
    /// checkpoint.
    pub fn resumed(copy: WorkerCopy) -> Self {
        let has_background_code = copy.restored.as_ref().is_some_and(|restored| restored.has_background_code);
        let mut process =
            Self::from_copy(copy, RollbackPoint { checkpoint: None, calls_behind: 0 }, WorkerActivity::Idle);
        process.mark_stopped(has_background_code);
        process
    }

    /// Returns the checkpoint, or `None` if there is none or it lacks a finished call.
    pub fn current_checkpoint(&self) -> Option<Checkpoint> {
        self.rollback_point.checkpoint.clone().filter(|_| self.rollback_point.calls_behind == 0)
    }

    /// Names what the worker has open that a save will lack.
    pub fn unsaveable_resources(&self) -> Vec<String> {
        self.worker.unsaveable_resources()
    }

    /// `worker` must be in the same state as the worker that it replaces, and have no background code.
    pub fn replace_worker(&mut self, worker: CodeWorker) {
        self.last_usage = worker.process.usage();
        (self.worker, self.activity) = (worker, WorkerActivity::Idle);
    }

    pub fn runs_stored_bundle(&self) -> bool {
        self.worker.stored_bundle().is_some()
    }

    pub fn is_clean(&self) -> bool {
        self.is_clean
    }

    pub fn set_recorder(&mut self, recorder: Arc<Recorder>) {
        self.worker.access.set_recorder(recorder);
    }

    /// Names the databases that the worker has locked, unless they are the same as after the call before.
    pub fn take_note_on_locks(&mut self) -> Option<Note> {
        let earlier = std::mem::replace(&mut self.locked_databases, self.worker.access.locked_databases());
        let is_new = !self.locked_databases.is_subset(&earlier);
        is_new.then(|| Note::DatabasesLocked(self.locked_databases.iter().cloned().collect()))
    }

    pub fn is_in_call(&self) -> bool {
        self.is_in_call
    }

    /// Estimates how many bytes of memory have changed since the last estimate. Calls ran for `ran_for` in that time.
    ///
    /// After a fork, the first write to each page is a page fault. Without forks only the running time bounds the
    /// change.
    pub fn take_changed_bytes(&mut self, ran_for: Duration, forks: bool) -> u64 {
        let now = self.worker.process.usage();
        match (std::mem::replace(&mut self.last_usage, now), now) {
            (Some(before), Some(now)) if forks => {
                // A huge page is one fault.
                let growth = now.resident_bytes.saturating_sub(before.resident_bytes);
                growth.max(now.faulted_bytes.saturating_sub(before.faulted_bytes)).min(now.resident_bytes)
            }
            _ => ((ran_for.as_secs_f64() * ASSUMED_WRITE_BYTES_PER_SECOND) as u64)
                .min(now.map_or(u64::MAX, |now| now.resident_bytes)),
        }
    }

    pub fn has_background_code(&self) -> bool {
        matches!(self.activity, WorkerActivity::BackgroundCodePaused | WorkerActivity::BackgroundCodeRunning { .. })
    }

    /// Records that the worker has stopped running code, and whether it has background code to resume.
    fn mark_stopped(&mut self, has_background_code: bool) {
        self.worker.end_work();
        self.activity = if has_background_code || self.worker.has_children() {
            WorkerActivity::BackgroundCodePaused
        } else {
            WorkerActivity::Idle
        };
    }

    /// Runs `call`. After an error, the caller must call [`Self::end_after`].
    pub async fn run(
        &mut self,
        call: &Call,
        takes_checkpoints: bool,
        limits: Limits,
    ) -> Result<TaskEnding, WorkerLoss> {
        let can_undo = takes_checkpoints && self.rollback_point.calls_behind == 0;
        let context = CallContext { has_background_code: self.has_background_code(), can_undo };
        if self.worker.access.compare_with_file_stamps().await {
            self.notes.extend(self.worker.access.notes_on_stale_files());
        }
        self.worker.begin_work();
        (self.is_in_call, self.is_clean) = (true, false);
        let supervised = supervise(&mut self.worker, call, context, limits).await?;
        self.worker.access.record_file_stamps().await;
        self.is_in_call = false;
        match supervised {
            // Without a rollback, the memory that the call took would stay taken.
            (TaskEnding::OutOfMemory, _) if can_undo => Err(WorkerLoss::OutOfMemory),
            (ending, has_background_code) => {
                self.mark_stopped(has_background_code);
                if !call.is_internal {
                    self.rollback_point.calls_behind += 1;
                }
                Ok(ending)
            }
        }
    }

    /// Ends the worker. Returns the real cause of `loss`, and what the session can go back to.
    pub async fn end_after(self, loss: WorkerLoss) -> (WorkerLoss, RollbackPoint) {
        (loss.end_worker_and_diagnose(self.worker).await, self.rollback_point)
    }

    /// Brings the checkpoint up to date, unless background code is running.
    pub async fn take_checkpoint(&mut self, copier: &WorkerCopier) {
        let is_current = self.rollback_point.checkpoint.is_some() && self.rollback_point.calls_behind == 0;
        if is_current || matches!(self.activity, WorkerActivity::BackgroundCodeRunning { .. }) {
            return;
        }
        match copier.update_checkpoint(&mut self.rollback_point.checkpoint, &mut self.worker).await {
            Ok(()) => self.rollback_point.calls_behind = 0,
            Err(error) => tracing::warn!("a checkpoint failed: {error:#}"),
        }
    }

    pub fn forget_checkpoint(&mut self) {
        self.rollback_point = RollbackPoint::missing();
    }

    /// Resumes the background code, or if there is none, schedules the freezing of the worker.
    pub fn continue_between_calls(&mut self) {
        let now = Instant::now();
        match self.activity {
            WorkerActivity::BackgroundCodeRunning { .. } => {}
            WorkerActivity::BackgroundCodePaused => {
                let cpu = self.worker.cpu().unwrap_or_default();
                self.activity = WorkerActivity::BackgroundCodeRunning { since: now, cpu };
                self.worker.begin_work();
                self.worker.process.send(&Order::Resume, Bytes::new());
            }
            WorkerActivity::Idle | WorkerActivity::AwaitingFreeze { .. } => {
                self.activity = WorkerActivity::AwaitingFreeze { until: now + FREEZE_DELAY }
            }
        }
    }

    /// Has an idle worker run a dummy cell. That takes the copy-on-write page faults which the checkpoint's fork would
    /// otherwise cost the next call.
    pub fn rehearse(&mut self) {
        let shares_pages = self.rollback_point.checkpoint.as_ref().is_some_and(Checkpoint::shares_pages);
        if shares_pages && matches!(self.activity, WorkerActivity::AwaitingFreeze { .. }) {
            self.worker.process.send(&Order::Task(Task::Rehearsal), Bytes::new());
        }
    }

    /// Makes a copy for another session. The worker must not be running any code.
    pub async fn fork(&mut self, copier: &WorkerCopier) -> anyhow::Result<Self> {
        let copy = copier.duplicate(&mut self.worker).await?;
        let has_background_code =
            copy.restored.as_ref().map_or(self.has_background_code(), |restored| restored.has_background_code);
        let mut copy = Self::from_copy(copy, RollbackPoint::missing(), WorkerActivity::Idle);
        copy.mark_stopped(has_background_code);
        Ok(copy)
    }

    /// Gathers output in `unread` and enforces the worker's limits between calls, until something fails. Safe to
    /// cancel.
    pub async fn watch(&mut self, unread: &Mutex<Transcript>, limits: Limits) -> FailureBetweenCalls {
        let mut next_watch = Instant::now() + WATCH_INTERVAL;
        loop {
            let wake_at = match self.activity {
                WorkerActivity::AwaitingFreeze { until } => Some(until),
                WorkerActivity::BackgroundCodeRunning { .. } => Some(next_watch),
                WorkerActivity::Idle | WorkerActivity::BackgroundCodePaused => None,
            };
            tokio::select! {
                report = self.worker.next() => match report {
                    Ok((report, blob)) if unread.lock().record(&report, &blob) => {}
                    unexpected => return FailureBetweenCalls::WorkerLost(WorkerLoss::from_unexpected(unexpected)),
                },
                () = self.rollback_point.checkpoint_death() => return FailureBetweenCalls::CheckpointDied,
                () = sleep_until(wake_at.unwrap_or(next_watch)), if wake_at.is_some() => {}
            }
            // This reads the clock and does not rely on the timer above, which a flood of reports could starve.
            match self.activity {
                WorkerActivity::AwaitingFreeze { until } if Instant::now() >= until => self.freeze(),
                WorkerActivity::BackgroundCodeRunning { since, cpu } if Instant::now() >= next_watch => {
                    next_watch = Instant::now() + WATCH_INTERVAL;
                    if is_over_memory_limit(&self.worker, limits) {
                        return FailureBetweenCalls::WorkerLost(WorkerLoss::OutOfMemory);
                    }
                    let budget = BACKGROUND_CODE_CPU_BUDGET.min(limits.timeout);
                    let used = self.worker.cpu().map_or(since.elapsed(), |now| now.saturating_sub(cpu));
                    if used > budget {
                        self.freeze();
                        unread.lock().note(Note::BackgroundCodePaused { budget });
                    }
                }
                _ => {}
            }
        }
    }

    /// Stops the worker and its children from running, until the next call.
    pub fn freeze(&mut self) {
        self.worker.process.freeze();
        self.mark_stopped(self.has_background_code());
    }
}

impl RollbackPoint {
    /// Returns the state that the session goes back to, and the copy of the checkpoint that goes on, if one could be
    /// made. `restored` are the files of mounts that have just been put back.
    pub async fn restore(self, copier: &WorkerCopier, restored: &[FileId]) -> (Recovery, Option<InterpreterProcess>) {
        let Self { checkpoint, calls_behind } = self;
        let Some(checkpoint) = checkpoint else {
            return (if calls_behind == 0 { Recovery::Complete } else { Recovery::Lost }, None);
        };
        let mut copy = match copier.restore_checkpoint(&checkpoint).await {
            Ok(copy) => copy,
            Err(error) => {
                tracing::warn!("a rollback failed: {error:#}");
                return (Recovery::Lost, None);
            }
        };
        copy.worker.access.compare_after_restore(restored).await;
        let recovery = if calls_behind == 0 { Recovery::Complete } else { Recovery::Behind(calls_behind) };
        (recovery, Some(InterpreterProcess::from_checkpoint(copy, Some(checkpoint))))
    }

    /// The rollback point of a worker that has state but no checkpoint, and so is at least one call ahead.
    fn missing() -> Self {
        Self { checkpoint: None, calls_behind: 1 }
    }

    async fn checkpoint_death(&self) {
        match &self.checkpoint {
            Some(checkpoint) => checkpoint.wait_for_exit().await,
            None => std::future::pending().await,
        }
    }
}
