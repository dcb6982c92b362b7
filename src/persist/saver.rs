//! Keeps the store up with a session whose lease this server holds, in the background while that is quick enough.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::bail;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::backlog::{Backlog, MAX_EXPECTED_LAG, SAVE_DELAY, Ticket};
use super::saves::{Manifest, PendingSave, Saves};
use super::store::{CallEnd, Lease, LeaseLost};
use crate::broker::Mounts;
use crate::metrics::METRICS;
use crate::pool::WorkerCopy;

/// The pause after a failure doubles up to this.
const MAX_PAUSE: Duration = Duration::from_secs(8);
/// Replies say that the session is not saved once a save is this late.
const OVERDUE: Duration = Duration::from_secs(4);
/// How long a reply waits for its save while the store answers. Many clients give up after a minute.
const MAX_REPLY_DELAY: Duration = Duration::from_secs(30);
/// How long a call waits to learn that the lease holds, and how long if the store is known to be failing.
const CONFIRMING_TIMEOUT: Duration = Duration::from_secs(3);
const SHORT_TIMEOUT: Duration = Duration::from_millis(200);
pub const NO_CHECKPOINT: &str = "no checkpoint of it could be taken";

pub struct Saver {
    save_loop: Arc<SaveLoop>,
    _writer: AbortOnDropHandle<()>,
}

struct SaveLoop {
    lease: Arc<Lease>,
    saves: Arc<Saves>,
    backlog: Arc<Backlog>,
    progress: watch::Sender<Progress>,
    hurry: Notify,
    /// That of the save which the store has. It is locked while another is written.
    manifest: tokio::sync::Mutex<Option<Manifest>>,
    /// Tells others whether there is a failure.
    is_save_failing: Arc<AtomicBool>,
}

#[derive(Default)]
struct Progress {
    /// None if the store has all that was offered.
    pending: Option<Pending>,
    /// Counts the pending change in the backlog, until an attempt takes it up.
    ticket: Option<Ticket>,
    attempts_begun: u64,
    attempts_ended: u64,
    /// Why the store is behind, or could not be reached.
    failure: Option<String>,
    /// The session has a state that could not be offered.
    lacks_checkpoint: bool,
}

impl Progress {
    fn trouble(&self) -> Option<String> {
        self.failure.clone().or(self.lacks_checkpoint.then(|| NO_CHECKPOINT.into()))
    }
}

#[derive(Clone)]
struct Pending {
    change: PendingWrite,
    /// When the oldest state that the store lacks was offered.
    since: Instant,
    /// When the newest was, unless an attempt has taken that up.
    offered: Option<Instant>,
}

#[derive(Clone)]
pub enum PendingWrite {
    Save(PendingSave),
    /// The session was reset.
    Clear,
}

impl Saver {
    pub fn start(lease: Lease, saves: Arc<Saves>, backlog: Arc<Backlog>, is_save_failing: Arc<AtomicBool>) -> Self {
        is_save_failing.store(false, Relaxed);
        let (progress, hurry, manifest) = Default::default();
        let save_loop =
            Arc::new(SaveLoop { lease: lease.into(), saves, backlog, progress, hurry, manifest, is_save_failing });
        Self { _writer: AbortOnDropHandle::new(tokio::spawn(save_loop.clone().keep_saving())), save_loop }
    }

    pub fn lease(&self) -> &Lease {
        &self.save_loop.lease
    }

    /// Has `change` written soon, in place of any that is waiting.
    pub fn offer(&self, change: PendingWrite, ticket: Option<Ticket>) {
        self.save_loop.update(|progress| {
            match (&mut progress.ticket, ticket) {
                (Some(waiting), Some(ticket)) => waiting.absorb(ticket),
                (waiting @ None, ticket) => *waiting = ticket,
                (Some(_), None) => {}
            }
            progress.lacks_checkpoint = false;
            let now = Instant::now();
            let (since, offered) = progress.pending.take().map_or((now, None), |last| (last.since, last.offered));
            progress.pending = Some(Pending { change, since, offered: offered.or(Some(now)) });
        });
    }

    pub fn is_behind(&self) -> bool {
        self.save_loop.progress.borrow().pending.is_some()
    }

    /// Counts the save of a call that has just ended in the backlog. None while saves are failing, as one session's
    /// trouble must not slow the others.
    pub fn ticket(&self, changed_bytes: u64) -> Option<Ticket> {
        self.save_loop.progress.borrow().failure.is_none().then(|| self.save_loop.backlog.ticket(changed_bytes))
    }

    /// Whether a reply must wait for its save, as that would otherwise come too late.
    pub fn is_lagging(&self) -> bool {
        let (progress, running_calls) =
            (self.save_loop.progress.borrow(), self.save_loop.saves.pool.templates.calls_in_progress());
        let lag = progress.pending.as_ref().map(|pending| pending.since.elapsed()).unwrap_or_default();
        progress.failure.is_none() && lag.max(self.save_loop.backlog.expected_lag(running_calls)) > MAX_EXPECTED_LAG
    }

    /// Waits until all that was offered is saved, unless the store fails or stops answering. Safe to cancel.
    pub async fn catch_up(&self) {
        if self.is_behind() && self.save_loop.backlog.is_short() {
            self.save_loop.hurry.notify_one();
        }
        let (mut progress, deadline) = (self.save_loop.progress.subscribe(), Instant::now() + MAX_REPLY_DELAY);
        let mut has_ended = std::pin::pin!(progress.wait_for(|now| now.pending.is_none() || now.failure.is_some()));
        while timeout(OVERDUE, &mut has_ended).await.is_err() {
            if !self.lease().store.is_answering() || Instant::now() >= deadline {
                return;
            }
        }
    }

    /// Records that the checkpoint failed, so that replies warn that the session is unsaved.
    pub fn note_missing_checkpoint(&self) {
        self.save_loop.update(|progress| progress.lacks_checkpoint = true);
    }

    /// For a failure of the store that was not the writer's. It stands until the writer has reached the store.
    pub fn fail(&self, error: &anyhow::Error) {
        self.save_loop.update(|progress| progress.failure = Some(format!("{error:#}")));
    }

    /// Writes what is waiting now. Safe to cancel.
    pub async fn flush(&self) -> anyhow::Result<()> {
        let mut progress = self.save_loop.progress.subscribe();
        let earlier = progress.borrow().attempts_begun;
        if self.is_behind() {
            self.save_loop.hurry.notify_one();
        }
        let progress = progress.wait_for(|now| now.pending.is_none() || now.attempts_ended > earlier).await?;
        match (&progress.pending, &progress.failure) {
            (Some(_), Some(failure)) => bail!(failure.clone()),
            _ => Ok(()),
        }
    }

    /// Whether the store still has what was last written, which someone may have removed.
    pub async fn is_intact(&self) -> anyhow::Result<bool> {
        let Some(mut paths) = self.save_loop.manifest.lock().await.as_ref().map(Manifest::own_paths) else {
            return Ok(true);
        };
        paths.extend(self.lease().record().save.map(|save| save.manifest.path));
        self.lease().has_blobs(&paths).await
    }

    /// False if another server has taken the session over. If the store cannot tell, the session goes on.
    pub async fn is_still_ours(&self) -> bool {
        let is_failing = self.save_loop.is_save_failing.load(Relaxed);
        match timeout(if is_failing { SHORT_TIMEOUT } else { CONFIRMING_TIMEOUT }, self.lease().confirm()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.is::<LeaseLost>() => return false,
            Ok(Err(error)) => self.fail(&error),
            Err(_) if is_failing => {}
            Err(_) => self.fail(&anyhow::anyhow!("the store does not answer")),
        }
        true
    }

    /// What a reply must say if the session is not safe.
    pub fn warning(&self) -> Option<String> {
        let progress = self.save_loop.progress.borrow();
        let waited =
            progress.pending.as_ref().map(|pending| pending.since.elapsed()).filter(|waited| *waited > OVERDUE);
        let slow =
            waited.map(|waited| format!("the store is slow, and saving has taken {} s so far", waited.as_secs()));
        let cause = progress.trouble().or(slow)?;
        let fallback = match self.last_saved() {
            Some(last_call_end) => format!("take it back to {last_call_end}"),
            None => "lose it".into(),
        };
        Some(format!("This session is not saved: {cause}. It goes on, but a restart would {fallback}."))
    }

    pub fn last_saved(&self) -> Option<CallEnd> {
        self.lease().record().save.map(|save| save.after)
    }

    fn is_clearing(&self) -> bool {
        matches!(self.save_loop.progress.borrow().pending, Some(Pending { change: PendingWrite::Clear, .. }))
    }

    /// For a session that has lost its processes: gives up what can no longer be saved. Returns what was.
    pub async fn fall_back(&self) -> Option<CallEnd> {
        if self.is_clearing() {
            return None;
        }
        let _ = self.flush().await;
        self.save_loop
            .update(|progress| (progress.pending, progress.ticket, progress.lacks_checkpoint) = (None, None, false));
        self.last_saved()
    }

    /// A worker in the state of the session's save. None if it has none.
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
    async fn keep_saving(self: Arc<Self>) {
        let (mut progress, mut pause) = (self.progress.subscribe(), SAVE_DELAY);
        while progress.wait_for(|now| now.pending.is_some() || now.failure.is_some()).await.is_ok() {
            let offered = progress.borrow().pending.as_ref().and_then(|pending| pending.offered);
            let start = offered.filter(|_| pause == SAVE_DELAY).unwrap_or_else(Instant::now) + pause;
            tokio::select! {
                () = tokio::time::sleep_until(start) => {}
                () = self.hurry.notified() => {}
                () = self.backlog.urgent.cancelled(), if pause == SAVE_DELAY => {}
            }
            let is_save = matches!(progress.borrow().pending, Some(Pending { change: PendingWrite::Save(_), .. }));
            let turn = if is_save { Some(self.backlog.turn().await) } else { None };
            let (mut change, mut ticket, began) = (None, None, Instant::now());
            self.progress.send_modify(|progress| {
                ticket = progress.ticket.take();
                progress.attempts_begun += 1;
                if let Some(pending) = &mut progress.pending {
                    (change, pending.offered) = (Some(pending.change.clone()), None);
                }
            });
            let outcome = self.write(change).await;
            drop(turn);
            if self.lease.is_released() {
                // The session was closed meanwhile, so a failure of its save is no loss.
                return;
            }
            if let Some(ticket) = ticket.filter(|_| outcome.is_ok()) {
                ticket.finish(began.elapsed());
            }
            pause = if outcome.is_ok() { SAVE_DELAY } else { (pause * 2).min(MAX_PAUSE) };
            METRICS.saves.get_or_create(&[("outcome", if outcome.is_ok() { "ok" } else { "error" })]).inc();
            self.update(|progress| {
                progress.failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
                progress.attempts_ended += 1;
                if outcome.is_ok() {
                    // What was offered meanwhile is still to be written.
                    let newer = |pending: Pending| Some(Pending { since: pending.offered?, ..pending });
                    progress.pending = progress.pending.take().and_then(newer);
                }
            });
        }
    }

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

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        self.progress.send_modify(change);
        let trouble = self.progress.borrow().trouble();
        let was_unsaved = self.is_save_failing.swap(trouble.is_some(), Relaxed);
        if let (Some(trouble), false) = (trouble, was_unsaved) {
            tracing::warn!("a session is not saved: {trouble}");
        }
    }
}
