//! Keeps the store up to date with one session whose lease (the right to run and save it) this server holds.
//!
//! The session's runner (`src/session/lifecycle/runner/`) offers each new state to its [`Saver`]. A background task
//! writes the newest state that was offered, and tries again after a failure. Replies wait for that task only when
//! saves lag too far behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::bail;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::backlog::{BacklogTicket, MAX_EXPECTED_LAG, SAVE_DELAY, SaveBacklog};
use super::saves::{Manifest, PendingSave, SaveService};
use super::store::{CallEnd, Lease, LeaseLost};
use crate::broker::Mounts;
use crate::metrics::METRICS;
use crate::pool::WorkerCopy;

/// The delay before the next attempt doubles after each failure, up to this limit.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);
/// Replies say that the session is not saved once a save is this late.
const SAVE_OVERDUE_AFTER: Duration = Duration::from_secs(4);
/// How long a reply waits for its save while the store answers. Many clients give up after a minute.
const MAX_REPLY_DELAY: Duration = Duration::from_secs(30);
/// How long a call waits to learn that the lease holds.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(3);
/// Replaces [`CONFIRM_TIMEOUT`] while the store is known to be failing.
const CONFIRM_TIMEOUT_WHILE_FAILING: Duration = Duration::from_millis(200);
/// The reason that replies give for an unsaved session if its checkpoint failed.
pub const NO_CHECKPOINT: &str = "no checkpoint of it could be taken";

/// Saves one session in the background. Dropping the saver stops its task.
pub struct Saver {
    save_loop: Arc<SaveLoop>,
    _task: AbortOnDropHandle<()>,
}

/// The state that a [`Saver`] shares with its background task.
struct SaveLoop {
    lease: Arc<Lease>,
    saves: Arc<SaveService>,
    backlog: Arc<SaveBacklog>,
    progress: watch::Sender<SaveProgress>,
    /// Makes the task begin its next attempt without waiting out the delay.
    skip_delay: Notify,
    /// The manifest of the save that the store has. The lock is held while a save is written or resumed.
    manifest: tokio::sync::Mutex<Option<Manifest>>,
    /// Tells the rest of the server whether [`SaveProgress::unsaved_reason`] has a reason.
    is_save_failing: Arc<AtomicBool>,
}

#[derive(Default)]
struct SaveProgress {
    /// `None` if the store has every state that was offered.
    pending: Option<UnsavedChange>,
    /// Counts the pending change in the backlog, until an attempt takes the ticket.
    ticket: Option<BacklogTicket>,
    attempts_begun: u64,
    attempts_ended: u64,
    /// Why the store is behind, or could not be reached.
    failure: Option<String>,
    /// Whether the session has a state that could not be offered, because its checkpoint failed.
    lacks_checkpoint: bool,
}

impl SaveProgress {
    fn unsaved_reason(&self) -> Option<String> {
        self.failure.clone().or(self.lacks_checkpoint.then(|| NO_CHECKPOINT.into()))
    }
}

/// The newest change that the store lacks, and how long the store has been behind.
#[derive(Clone)]
struct UnsavedChange {
    change: PendingWrite,
    /// When the oldest state that the store lacks was offered.
    since: Instant,
    /// When the first state since the start of the last attempt was offered. `None` if no state has been offered since
    /// then.
    offered: Option<Instant>,
}

/// A change that a [`Saver`] is to make in the store.
#[derive(Clone)]
pub enum PendingWrite {
    Save(PendingSave),
    /// Removes the session's save, because the session was reset.
    Clear,
}

impl Saver {
    pub fn start(
        lease: Lease,
        saves: Arc<SaveService>,
        backlog: Arc<SaveBacklog>,
        is_save_failing: Arc<AtomicBool>,
    ) -> Self {
        is_save_failing.store(false, Relaxed);
        let (progress, skip_delay, manifest) = Default::default();
        let save_loop =
            Arc::new(SaveLoop { lease: lease.into(), saves, backlog, progress, skip_delay, manifest, is_save_failing });
        Self { _task: AbortOnDropHandle::new(tokio::spawn(save_loop.clone().run())), save_loop }
    }

    pub fn lease(&self) -> &Lease {
        &self.save_loop.lease
    }

    /// Schedules `change` to be written soon, in place of any change that is waiting.
    pub fn offer(&self, change: PendingWrite, ticket: Option<BacklogTicket>) {
        self.save_loop.update(|progress| {
            match (&mut progress.ticket, ticket) {
                (Some(waiting), Some(ticket)) => waiting.merge(ticket),
                (waiting @ None, ticket) => *waiting = ticket,
                (Some(_), None) => {}
            }
            progress.lacks_checkpoint = false;
            let now = Instant::now();
            let (since, offered) = progress.pending.take().map_or((now, None), |last| (last.since, last.offered));
            progress.pending = Some(UnsavedChange { change, since, offered: offered.or(Some(now)) });
        });
    }

    /// Returns whether the store lacks a change that was offered.
    pub fn is_behind(&self) -> bool {
        self.save_loop.progress.borrow().pending.is_some()
    }

    /// Counts the save of a call that has just ended in the backlog. Returns `None` while this session's saves are
    /// failing, as one session's failures must not slow the others.
    pub fn ticket(&self, changed_bytes: u64) -> Option<BacklogTicket> {
        self.save_loop.progress.borrow().failure.is_none().then(|| self.save_loop.backlog.ticket(changed_bytes))
    }

    /// Returns whether a reply must wait for its save, because the save would otherwise come too late.
    pub fn is_lagging(&self) -> bool {
        let progress = self.save_loop.progress.borrow();
        let running_calls = self.save_loop.saves.pool.templates.calls_in_progress();
        let lag = progress.pending.as_ref().map(|pending| pending.since.elapsed()).unwrap_or_default();
        progress.failure.is_none() && lag.max(self.save_loop.backlog.expected_lag(running_calls)) > MAX_EXPECTED_LAG
    }

    /// Waits until all that was offered is saved, unless the store fails or stops answering. Safe to cancel.
    pub async fn catch_up(&self) {
        if self.is_behind() && self.save_loop.backlog.is_short() {
            self.save_loop.skip_delay.notify_one();
        }
        let (mut progress, deadline) = (self.save_loop.progress.subscribe(), Instant::now() + MAX_REPLY_DELAY);
        let mut has_ended =
            std::pin::pin!(progress.wait_for(|state| state.pending.is_none() || state.failure.is_some()));
        while timeout(SAVE_OVERDUE_AFTER, &mut has_ended).await.is_err() {
            if !self.lease().store.is_answering() || Instant::now() >= deadline {
                return;
            }
        }
    }

    /// Records that the checkpoint failed, so that replies warn that the session is unsaved.
    pub fn note_missing_checkpoint(&self) {
        self.save_loop.update(|progress| progress.lacks_checkpoint = true);
    }

    /// Records a failure of the store that happened outside the background task. The failure stands until that task has
    /// reached the store.
    pub fn fail(&self, error: &anyhow::Error) {
        self.save_loop.update(|progress| progress.failure = Some(format!("{error:#}")));
    }

    /// Writes the waiting change without delay. Safe to cancel.
    pub async fn flush(&self) -> anyhow::Result<()> {
        let mut progress = self.save_loop.progress.subscribe();
        let attempts_before = progress.borrow().attempts_begun;
        if self.is_behind() {
            self.save_loop.skip_delay.notify_one();
        }
        let progress =
            progress.wait_for(|state| state.pending.is_none() || state.attempts_ended > attempts_before).await?;
        match (&progress.pending, &progress.failure) {
            (Some(_), Some(failure)) => bail!(failure.clone()),
            _ => Ok(()),
        }
    }

    /// Returns whether the store still has the session's own blobs of the last save, which someone may have removed.
    pub async fn is_intact(&self) -> anyhow::Result<bool> {
        let Some(mut paths) = self.save_loop.manifest.lock().await.as_ref().map(Manifest::own_paths) else {
            return Ok(true);
        };
        paths.extend(self.lease().record().save.map(|save| save.manifest.path));
        self.lease().has_blobs(&paths).await
    }

    /// Returns `false` if another server has taken the session over. If the store cannot tell, returns `true`, so that
    /// the session goes on.
    pub async fn is_still_ours(&self) -> bool {
        let is_failing = self.save_loop.is_save_failing.load(Relaxed);
        let time_limit = if is_failing { CONFIRM_TIMEOUT_WHILE_FAILING } else { CONFIRM_TIMEOUT };
        match timeout(time_limit, self.lease().confirm()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.is::<LeaseLost>() => return false,
            Ok(Err(error)) => self.fail(&error),
            Err(_) if is_failing => {}
            Err(_) => self.fail(&anyhow::anyhow!("the store does not answer")),
        }
        true
    }

    /// Returns the warning that a reply must carry if the session's saves are failing or overdue.
    pub fn warning(&self) -> Option<String> {
        let progress = self.save_loop.progress.borrow();
        let waited = progress
            .pending
            .as_ref()
            .map(|pending| pending.since.elapsed())
            .filter(|waited| *waited > SAVE_OVERDUE_AFTER);
        let slow =
            waited.map(|waited| format!("the store is slow, and saving has taken {} s so far", waited.as_secs()));
        let cause = progress.unsaved_reason().or(slow)?;
        let fallback = match self.last_saved() {
            Some(last_call_end) => format!("take it back to {last_call_end}"),
            None => "lose it".into(),
        };
        Some(format!("This session is not saved: {cause}. It goes on, but a restart would {fallback}."))
    }

    /// Returns the call that the session's save is from, or `None` if the session has no save.
    pub fn last_saved(&self) -> Option<CallEnd> {
        self.lease().record().save.map(|save| save.after)
    }

    fn is_clearing(&self) -> bool {
        matches!(self.save_loop.progress.borrow().pending, Some(UnsavedChange { change: PendingWrite::Clear, .. }))
    }

    /// Makes a last attempt to save a session that has lost its processes, and discards the change if that attempt
    /// fails. Returns the call that the session's save is from, or `None` if the session has no save or was reset.
    pub async fn fall_back(&self) -> Option<CallEnd> {
        if self.is_clearing() {
            return None;
        }
        let _ = self.flush().await;
        self.save_loop
            .update(|progress| (progress.pending, progress.ticket, progress.lacks_checkpoint) = (None, None, false));
        self.last_saved()
    }

    /// Returns a worker in the state of the session's save, or `None` if the session has no save.
    pub async fn resume(&self, mounts: Mounts) -> anyhow::Result<Option<WorkerCopy>> {
        if self.is_clearing() || self.last_saved().is_none() {
            return Ok(None);
        }
        let mut manifest = self.save_loop.manifest.lock().await;
        let Some(save) = self.lease().record().save else { return Ok(None) };
        let resumed = self.save_loop.saves.resume(&save, &self.lease().store, mounts).await;
        METRICS.resumes.get_or_create(&[("outcome", if resumed.is_ok() { "ok" } else { "error" })]).inc();
        let (copy, saved) = resumed?;
        *manifest = Some(saved);
        Ok(Some(copy))
    }
}

impl SaveLoop {
    /// Writes each offered change after a delay, and tries again after each failure, until the lease is released.
    async fn run(self: Arc<Self>) {
        let (mut progress, mut delay) = (self.progress.subscribe(), SAVE_DELAY);
        while progress.wait_for(|state| state.pending.is_some() || state.failure.is_some()).await.is_ok() {
            let offered = progress.borrow().pending.as_ref().and_then(|pending| pending.offered);
            let start = offered.filter(|_| delay == SAVE_DELAY).unwrap_or_else(Instant::now) + delay;
            tokio::select! {
                () = tokio::time::sleep_until(start) => {}
                () = self.skip_delay.notified() => {}
                () = self.backlog.urgent.cancelled(), if delay == SAVE_DELAY => {}
            }
            let is_save =
                matches!(progress.borrow().pending, Some(UnsavedChange { change: PendingWrite::Save(_), .. }));
            let permit = if is_save { Some(self.backlog.acquire_permit().await) } else { None };
            let (mut change, mut ticket, began) = (None, None, Instant::now());
            self.progress.send_modify(|progress| {
                ticket = progress.ticket.take();
                progress.attempts_begun += 1;
                if let Some(pending) = &mut progress.pending {
                    (change, pending.offered) = (Some(pending.change.clone()), None);
                }
            });
            let outcome = self.write(change).await;
            drop(permit);
            if self.lease.is_released() {
                // The session was closed meanwhile, so a failure of its save is no loss.
                return;
            }
            if let Some(ticket) = ticket.filter(|_| outcome.is_ok()) {
                ticket.finish(began.elapsed());
            }
            delay = if outcome.is_ok() { SAVE_DELAY } else { (delay * 2).min(MAX_RETRY_DELAY) };
            METRICS.saves.get_or_create(&[("outcome", if outcome.is_ok() { "ok" } else { "error" })]).inc();
            self.update(|progress| {
                progress.failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
                progress.attempts_ended += 1;
                if outcome.is_ok() {
                    // A change that was offered during this attempt is still to be written.
                    let newer = |pending: UnsavedChange| Some(UnsavedChange { since: pending.offered?, ..pending });
                    progress.pending = progress.pending.take().and_then(newer);
                }
            });
        }
    }

    /// Writes `change`. Without a change, only confirms the lease, which shows whether a failure has passed.
    async fn write(&self, change: Option<PendingWrite>) -> anyhow::Result<()> {
        let mut manifest = self.manifest.lock().await;
        match change {
            Some(PendingWrite::Save(pending_save)) => {
                *manifest = Some(self.saves.write(pending_save, manifest.as_ref(), self.lease.clone()).await?);
            }
            Some(PendingWrite::Clear) => {
                *manifest = None;
                self.lease.clear().await?;
            }
            None => self.lease.confirm().await?,
        }
        Ok(())
    }

    /// Changes the progress, updates `is_save_failing`, and logs a warning when saves begin to fail.
    fn update(&self, change: impl FnOnce(&mut SaveProgress)) {
        self.progress.send_modify(change);
        let reason = self.progress.borrow().unsaved_reason();
        let was_unsaved = self.is_save_failing.swap(reason.is_some(), Relaxed);
        if let (Some(reason), false) = (reason, was_unsaved) {
            tracing::warn!("a session is not saved: {reason}");
        }
    }
}
