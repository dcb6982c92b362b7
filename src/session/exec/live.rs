//! An interpreter that has a process: its worker, the checkpoint to go back to, and what it does between calls.

use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::call::Call;
use super::supervision::{CallContext, Loss, WATCH_INTERVAL, over_memory, supervise};
use crate::config::Limits;
use crate::os::Usage;
use crate::pool::{Checkpoint, CodeWorker, Copier, WorkerCopy};
use crate::session::output::note::{Note, Recovery};
use crate::session::output::transcript::Transcript;
use crate::wire::{Ending, Order, Task};

/// The processor time that leftovers may use between two calls, unless `--timeout` is less.
const BACKGROUND_CPU_BUDGET: Duration = Duration::from_secs(5);
/// How long a worker with nothing to do is left running, to rehearse and to spare a quick next call the waking.
const LINGER: Duration = Duration::from_millis(200);
/// How many bytes a second code is taken to change, where that cannot be measured.
const ASSUMED_WRITE_RATE: f64 = 1e9;

pub struct Live {
    worker: CodeWorker,
    backup: Backup,
    activity: Activity,
    /// Stays set if a call was abandoned, after which the worker can take no other.
    is_in_call: bool,
    /// The worker's usage when [`Self::take_changed_bytes`] was last asked.
    last_usage: Option<Usage>,
    /// For the next reply: what this worker lacks of the one that it goes on from.
    pub notes: Vec<String>,
}

/// What the session goes back to if it loses its worker.
struct Backup {
    /// With none, the session goes back to its save, or to a clean interpreter.
    checkpoint: Option<Checkpoint>,
    /// How many finished calls that lacks.
    calls_behind: u32,
}

/// What the worker does outside a call. Leftovers are the threads, tasks, timers and children that a call left behind.
#[derive(Clone, Copy)]
enum Activity {
    /// It has no leftovers, and runs nothing.
    Still,
    /// It has no leftovers, and is yet to be frozen.
    Lingering {
        until: Instant,
    },
    BackgroundPaused,
    /// `cpu` is the processor time that the worker had used when they were let go.
    BackgroundRunning {
        since: Instant,
        cpu: Duration,
    },
}

/// What can go wrong between calls.
pub enum Trouble {
    WorkerLost(Loss),
    CheckpointDied,
}

impl Live {
    /// `worker` has run no user's code.
    pub fn new(worker: CodeWorker) -> Self {
        Self::succeed(
            WorkerCopy { worker, restored: None },
            Backup { checkpoint: None, calls_behind: 0 },
            Activity::Still,
        )
    }

    fn succeed(WorkerCopy { worker, restored }: WorkerCopy, backup: Backup, activity: Activity) -> Self {
        let notes = restored
            .into_iter()
            .flat_map(|restored| restored.notes)
            .chain(worker.access.notes_on_stale_files())
            .collect();
        Self { last_usage: worker.process.usage(), worker, backup, activity, is_in_call: false, notes }
    }

    /// `copy` was restored from the session's save, which is what it goes back to until it has a checkpoint.
    pub fn resumed(copy: WorkerCopy) -> Self {
        let has_background_code = copy.restored.as_ref().is_some_and(|restored| restored.has_background_code);
        let mut live = Self::succeed(copy, Backup { checkpoint: None, calls_behind: 0 }, Activity::Still);
        live.stand_still(has_background_code);
        live
    }

    /// None unless it has all finished calls.
    pub fn current_checkpoint(&self) -> Option<Checkpoint> {
        self.backup.checkpoint.clone().filter(|_| self.backup.calls_behind == 0)
    }

    /// Names what it has open that a save will lack.
    pub fn unsaveable_resources(&self) -> Vec<String> {
        self.worker.unsaveable_resources()
    }

    /// `worker` must be in the same state as the one that it replaces, and have no leftovers.
    pub fn replace_worker(&mut self, worker: CodeWorker) {
        self.last_usage = worker.process.usage();
        (self.worker, self.activity) = (worker, Activity::Still);
    }

    pub fn runs_stored_bundle(&self) -> bool {
        self.worker.stored_bundle().is_some()
    }

    pub fn is_in_call(&self) -> bool {
        self.is_in_call
    }

    /// Estimates how much memory has changed since this was last asked, during which calls ran for `ran_for`.
    ///
    /// After a fork, the first write to each page is a fault. Without forks only the running time bounds the change.
    pub fn take_changed_bytes(&mut self, ran_for: Duration, forks: bool) -> u64 {
        let now = self.worker.process.usage();
        match (std::mem::replace(&mut self.last_usage, now), now) {
            (Some(before), Some(now)) if forks => {
                // A huge page is one fault.
                let growth = now.resident_bytes.saturating_sub(before.resident_bytes);
                growth.max(now.faulted_bytes.saturating_sub(before.faulted_bytes)).min(now.resident_bytes)
            }
            _ => ((ran_for.as_secs_f64() * ASSUMED_WRITE_RATE) as u64)
                .min(now.map_or(u64::MAX, |now| now.resident_bytes)),
        }
    }

    pub fn has_background_code(&self) -> bool {
        matches!(self.activity, Activity::BackgroundPaused | Activity::BackgroundRunning { .. })
    }

    fn stand_still(&mut self, has_background_code: bool) {
        self.worker.end_work();
        self.activity = if has_background_code || self.worker.has_children() {
            Activity::BackgroundPaused
        } else {
            Activity::Still
        };
    }

    /// Runs `call`. After a loss, [`Self::roll_back`] must follow.
    pub async fn run(&mut self, call: &Call, takes_checkpoints: bool, limits: Limits) -> Result<Ending, Loss> {
        let can_undo = takes_checkpoints && self.backup.calls_behind == 0;
        let context = CallContext { has_background_code: self.has_background_code(), can_undo };
        if self.worker.access.compare_with_file_stamps().await {
            self.notes.extend(self.worker.access.notes_on_stale_files());
        }
        self.worker.begin_work();
        self.is_in_call = true;
        let supervised = supervise(&mut self.worker, call, context, limits).await?;
        self.worker.access.record_file_stamps().await;
        self.is_in_call = false;
        match supervised {
            // The memory that the call took would stay taken.
            (Ending::OutOfMemory, _) if can_undo => Err(Loss::OutOfMemory),
            (ending, has_background_code) => {
                self.stand_still(has_background_code);
                if !call.is_internal {
                    self.backup.calls_behind += 1;
                }
                Ok(ending)
            }
        }
    }

    /// Ends the worker, and finds out what `loss` really was. Also returns the interpreter that goes on, if any does.
    pub async fn roll_back(self, loss: Loss, copier: &Copier) -> (Loss, Recovery, Option<Self>) {
        let loss = loss.confirm(self.worker).await;
        let Backup { checkpoint, calls_behind } = self.backup;
        let Some(checkpoint) = checkpoint else {
            return (loss, if calls_behind == 0 { Recovery::Whole } else { Recovery::Lost }, None);
        };
        let copy = match copier.revive(&checkpoint).await {
            Ok(copy) => copy,
            Err(error) => {
                tracing::warn!("a rollback failed: {error:#}");
                return (loss, Recovery::Lost, None);
            }
        };
        let backup = Backup { checkpoint: Some(checkpoint), calls_behind: 0 };
        let recovery = if calls_behind == 0 { Recovery::Whole } else { Recovery::Behind(calls_behind) };
        // Any leftovers of the checkpoint are not let go before the next call, as they may be what failed.
        (loss, recovery, Some(Self::succeed(copy, backup, Activity::Still)))
    }

    /// Makes the checkpoint current, unless leftovers are running.
    pub async fn take_checkpoint(&mut self, copier: &Copier) {
        let is_current = self.backup.checkpoint.is_some() && self.backup.calls_behind == 0;
        if is_current || matches!(self.activity, Activity::BackgroundRunning { .. }) {
            return;
        }
        match copier.renew(&mut self.backup.checkpoint, &mut self.worker).await {
            Ok(()) => self.backup.calls_behind = 0,
            Err(error) => tracing::warn!("a checkpoint failed: {error:#}"),
        }
    }

    pub fn forget_checkpoint(&mut self) {
        self.backup = Backup::missing();
    }

    /// Lets the leftovers go, or if there are none, lets the worker linger.
    pub fn release(&mut self) {
        let now = Instant::now();
        match self.activity {
            Activity::BackgroundRunning { .. } => {}
            Activity::BackgroundPaused => {
                let cpu = self.worker.cpu().unwrap_or_default();
                self.activity = Activity::BackgroundRunning { since: now, cpu };
                self.worker.begin_work();
                self.worker.process.send(&Order::Resume, Bytes::new());
            }
            Activity::Still | Activity::Lingering { .. } => self.activity = Activity::Lingering { until: now + LINGER },
        }
    }

    /// Has a lingering worker take the page faults that its checkpoint would cost the next call.
    pub fn rehearse(&mut self) {
        let shares_pages = self.backup.checkpoint.as_ref().is_some_and(Checkpoint::shares_pages);
        if shares_pages && matches!(self.activity, Activity::Lingering { .. }) {
            self.worker.process.send(&Order::Task(Task::Rehearsal), Bytes::new());
        }
    }

    /// A copy for another session. The worker must be standing still.
    pub async fn fork(&mut self, copier: &Copier) -> anyhow::Result<Self> {
        let copy = copier.duplicate(&mut self.worker).await?;
        let has_background_code =
            copy.restored.as_ref().map_or(self.has_background_code(), |restored| restored.has_background_code);
        let mut copy = Self::succeed(copy, Backup::missing(), Activity::Still);
        copy.stand_still(has_background_code);
        Ok(copy)
    }

    /// Between calls: gathers output in `unread` and holds the worker to its limits, until there is trouble.
    /// Safe to cancel.
    pub async fn watch(&mut self, unread: &Mutex<Transcript>, limits: Limits) -> Trouble {
        let mut next_watch = Instant::now() + WATCH_INTERVAL;
        loop {
            let alarm = match self.activity {
                Activity::Lingering { until } => Some(until),
                Activity::BackgroundRunning { .. } => Some(next_watch),
                Activity::Still | Activity::BackgroundPaused => None,
            };
            tokio::select! {
                report = self.worker.next() => match report {
                    Ok((report, blob)) if unread.lock().record(&report, &blob) => {}
                    unexpected => return Trouble::WorkerLost(Loss::from_unexpected(unexpected)),
                },
                () = self.backup.checkpoint_death() => return Trouble::CheckpointDied,
                () = sleep_until(alarm.unwrap_or(next_watch)), if alarm.is_some() => {}
            }
            // The clock decides and not the timer, which a flood of reports could keep from its turn.
            match self.activity {
                Activity::Lingering { until } if Instant::now() >= until => self.freeze(),
                Activity::BackgroundRunning { since, cpu } if Instant::now() >= next_watch => {
                    next_watch = Instant::now() + WATCH_INTERVAL;
                    if over_memory(&self.worker, limits) {
                        return Trouble::WorkerLost(Loss::OutOfMemory);
                    }
                    let budget = BACKGROUND_CPU_BUDGET.min(limits.timeout);
                    if self.worker.cpu().map_or(since.elapsed(), |now| now.saturating_sub(cpu)) > budget {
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
        self.stand_still(self.has_background_code());
    }
}

impl Backup {
    /// For a worker that has state of its own and no checkpoint, which puts it at least one call ahead.
    fn missing() -> Self {
        Self { checkpoint: None, calls_behind: 1 }
    }

    async fn checkpoint_death(&self) {
        match &self.checkpoint {
            Some(checkpoint) => checkpoint.death().await,
            None => std::future::pending().await,
        }
    }
}
