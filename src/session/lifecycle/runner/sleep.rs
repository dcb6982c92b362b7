//! The runner's methods that wake a session, save it, put it to sleep, reset it and delete it.
//!
//! To be awake, a saved session needs its lease (one server's right to run and save it), a slot (a place under
//! `--max-sessions`) and its restored Python, in that order. A session that is not saved needs only the slot.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Creation, Runner};
use crate::persist::store::{
    AcquiredLease, LeaseIntent, LeaseLost, PreviousLease, Record, SessionNotFound, StoredOutput, UnreadableRecord,
};
use crate::persist::{Manifest, PendingSave};
use crate::persist::{NO_CHECKPOINT, PendingWrite, Saver};
use crate::session::exec::explain;
use crate::session::lifecycle::job::{NameRequirement, NoSuchSession, SleepReason, name_is_taken};
use crate::session::lifecycle::session::Persistence;
use crate::session::lifecycle::state::SessionEvent;
use crate::session::lifecycle::stored_output;
use crate::session::output::note::Note;

/// How long a save may keep a reply, or another server, waiting.
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the last save may take when the server ends.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(40);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

impl Runner {
    /// Gets the session its lease, a slot and its restored Python. Safe to cancel.
    pub async fn wake(&mut self, requirement: NameRequirement) -> anyhow::Result<()> {
        self.ensure_lease(requirement).await?;
        self.shared.table.acquire_slot(&self.session).await?;
        if self.interpreter.has_process() {
            return Ok(());
        }
        self.session.transition(SessionEvent::ResumeBegan);
        let resumed = self.interpreter.resume(&self.session.unread).await;
        self.session.transition(if resumed.is_ok() { SessionEvent::Resumed } else { SessionEvent::ResumeFailed });
        resumed
    }

    /// Takes the lease, unless the session has it or is not saved. Fails if the session's name does not meet
    /// `requirement`.
    pub async fn ensure_lease(&mut self, requirement: NameRequirement) -> anyhow::Result<()> {
        let key = &self.session.key;
        let intent = match (self.creation, requirement) {
            (Creation::NewHandle, _) => LeaseIntent::CreateUnique,
            (_, NameRequirement::Existing) => LeaseIntent::Resume,
            _ if key.is_handle() => LeaseIntent::Resume,
            _ => LeaseIntent::Use,
        };
        self.take_lease(intent).await?;
        match requirement {
            NameRequirement::Unused if !self.session.state().is_new() => Err(name_is_taken(&self.session.key)),
            _ => Ok(()),
        }
    }

    /// Like [`Self::ensure_lease`], for a session whose state is to be thrown away, so that its save need not be
    /// readable.
    async fn ensure_lease_to_discard(&mut self, requirement: NameRequirement) -> anyhow::Result<()> {
        if self.creation == Creation::Named {
            match self.take_lease(LeaseIntent::Discard).await {
                Err(error) if error.is::<NoSuchSession>() && requirement == NameRequirement::Any => {}
                outcome => return outcome,
            }
        }
        self.ensure_lease(requirement).await
    }

    async fn take_lease(&mut self, intent: LeaseIntent) -> anyhow::Result<()> {
        let (session, shared) = (self.session.clone(), self.shared.clone());
        let (Persistence::Saved, Some(store), Some(path)) =
            (session.persistence, &shared.store, session.key.store_path())
        else {
            return Ok(());
        };
        if let Some(saver) = self.interpreter.saver.clone() {
            if saver.is_still_ours().await {
                return Ok(());
            }
            self.leave_memory().await;
            if saver.is_behind() {
                session.note(Note::TakenOver);
            }
        }
        let blank_record = Record::new(session.key.scope.workspace().map(String::from), session.key.name.clone());
        let AcquiredLease { lease, previous_lease, write_error } = match store.take(&path, blank_record, intent).await {
            Ok(taken) => taken,
            Err(error) if error.is::<SessionNotFound>() => bail!(NoSuchSession::at(&session.key)),
            Err(error) if error.is::<UnreadableRecord>() => return Err(explain::cannot_resume(error)),
            Err(error) => return Err(error.context("cannot open the session, so this call was not run")),
        };
        let record = lease.record();
        self.creation = Creation::Named;
        session.transition(SessionEvent::LeaseTaken { exists: previous_lease != PreviousLease::None });
        session.usage.lock().calls = record.calls;
        let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
        (self.created, self.last_call) = (record.created.map(time), time(record.used));
        self.last_call_end = record.save.as_ref().map(|save| save.after.clone());
        self.last_call_end.iter().for_each(|end| session.journal.resume_from(end.steps.clone()));
        stored_output::restore(&session, lease.take_stored_output(), shared.limits);
        if previous_lease == PreviousLease::Broken {
            session.note(Note::ServerCrashed { saved: record.save.map(|save| save.after) });
        }
        let saver = Saver::start(lease, shared.saves.clone(), shared.backlog.clone(), session.is_save_failing.clone());
        write_error.iter().for_each(|error| saver.fail(error));
        self.interpreter.saver = Some(Arc::new(saver));
        Ok(())
    }

    /// Saves the session before the reply to a job that ran for `ran_for`, if a save after the reply would come too
    /// late.
    pub async fn save_if_lagging(&mut self, ran_for: Duration, abandon: &CancellationToken) {
        let Some(saver) = self.interpreter.saver.clone() else { return };
        self.backlog_ticket = saver.ticket(self.interpreter.take_changed_bytes(ran_for));
        if saver.is_lagging() {
            self.interpreter.take_checkpoint().await;
            self.queue_save();
            abandon.run_until_cancelled(saver.catch_up()).await;
        }
    }

    /// Queues the checkpoint to be saved, if the session has changed since a save was last queued.
    pub fn queue_save(&mut self) {
        let ticket = self.backlog_ticket.take();
        let Some(saver) = self.interpreter.saver.as_ref().filter(|_| self.session.state().unsaved().changes) else {
            return;
        };
        match self.interpreter.checkpoint() {
            Some(checkpoint) => saver.offer(
                PendingWrite::Save(PendingSave {
                    checkpoint,
                    after: self.last_call_end.clone().unwrap_or_default(),
                    lost: self.unsaveable_resources(),
                }),
                ticket,
            ),
            None if self.interpreter.has_process() => return saver.note_missing_checkpoint(),
            // The call was undone, so the session's state is that of its save.
            None => {}
        }
        self.session.transition(SessionEvent::SaveQueued);
    }

    fn unsaveable_resources(&self) -> Vec<String> {
        let shell = self.session.terminal.has_live_shell().then(|| "the shell".into());
        shell.into_iter().chain(self.interpreter.unsaveable_resources()).collect()
    }

    /// Discards the session's Python, shell, unread output and save. The session itself stays.
    pub async fn reset(&mut self) -> anyhow::Result<()> {
        let leased = self.ensure_lease_to_discard(NameRequirement::Any).await;
        self.exit_python().await;
        self.discard_python();
        self.created = Some(SystemTime::now());
        self.session.reset_shell_and_output().await;
        leased?;
        let Some(saver) = self.interpreter.saver.clone() else { return Ok(()) };
        saver.offer(PendingWrite::Clear, None);
        let cleared = timeout(REPLY_TIMEOUT, saver.flush()).await.context("the store is slow").flatten();
        cleared.context(match self.session.state().has_slot() {
            true => "the session was reset, but its earlier save is not deleted yet",
            false => "the session could not be reset",
        })
    }

    /// Ends Python as CPython exits, so that open files are completed. A sleeping session is restored first if it has
    /// files open for writing. A failure to restore is ignored, as the session must be discarded in any case.
    async fn exit_python(&mut self) {
        if let Some(saver) = self.interpreter.saver.clone().filter(|_| !self.interpreter.has_process()) {
            let wake = async {
                let manifest = Manifest::of(&saver.lease().record().save?, &saver.lease().store).await.ok()?;
                manifest.has_writable_files().then_some(())?;
                self.interpreter.resume(&self.session.unread).await.ok()
            };
            let _ = timeout(REPLY_TIMEOUT, wake).await;
        }
        self.interpreter.exit().await;
    }

    fn discard_python(&mut self) {
        self.interpreter.discard();
        self.session.transition(SessionEvent::Discarded);
    }

    /// Saves the session, releases its lease and takes it out of memory. If the session cannot be saved it stays awake,
    /// unless the server is ending.
    pub async fn sleep(&mut self, why: SleepReason) {
        let Some(saver) = self.interpreter.saver.clone() else { return };
        if why != SleepReason::Shutdown && self.session.has_waiting_job() {
            return;
        }
        if !self.session.state().is_aborted() && self.interpreter.has_background_code() {
            // What the background code (threads and tasks left running) has done since the last call is part of the
            // state.
            self.interpreter.pause(&self.session.unread).await;
            self.session.transition(SessionEvent::Changed);
        }
        if !self.session.state().is_aborted() && self.session.state().unsaved().changes {
            // The background code stays paused. Whatever it did after this checkpoint, it would do again after waking.
            self.interpreter.take_checkpoint().await;
        }
        let session = self.session.clone();
        let job_arrives = async {
            while why != SleepReason::Unused || !session.has_waiting_job() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let save_timeout = if why == SleepReason::Handover { REPLY_TIMEOUT } else { SHUTDOWN_TIMEOUT };
        let saved = tokio::select! {
            saved = timeout(save_timeout, self.save_now(&saver)) => saved.context("the store is slow").flatten(),
            () = job_arrives => return,
        };
        match saved {
            Ok(()) => {}
            Err(_) if !saver.is_still_ours().await => return self.leave_memory().await,
            Err(error) if why == SleepReason::Shutdown => {
                self.session.note(Note::UnsavedAtShutdown { error: format!("{error:#}"), saved: saver.last_saved() })
            }
            Err(error) => return saver.fail(&error),
        }
        match self.release_lease(&saver).await {
            Err(error) if why != SleepReason::Shutdown && !error.is::<LeaseLost>() => saver.fail(&error),
            _ => self.leave_memory().await,
        }
    }

    /// Waits until the store has the session's present state.
    async fn save_now(&mut self, saver: &Saver) -> anyhow::Result<()> {
        if !self.session.state().unsaved().changes && !saver.is_behind() && !saver.is_intact().await? {
            self.session.transition(SessionEvent::Changed);
        }
        self.queue_save();
        saver.flush().await?;
        anyhow::ensure!(!self.session.state().unsaved().changes, NO_CHECKPOINT);
        Ok(())
    }

    /// Releases the lease, and stores the unread output with it. After a failure the session is as it was.
    async fn release_lease(&mut self, saver: &Saver) -> anyhow::Result<()> {
        if self.session.state().is_new() {
            return saver.lease().delete().await;
        }
        let (session, limits) = (&self.session, self.shared.limits);
        let mut stored_output =
            StoredOutput { lost: self.unsaveable_resources(), ..stored_output::gather(session, limits) };
        let calls = session.usage.lock().calls;
        let unused_for = session.usage.lock().last_used.elapsed();
        let outcome = saver.lease().release(calls, unused_for, stored_output.clone()).await;
        if outcome.is_err() {
            stored_output.lost.clear();
            stored_output::restore(session, stored_output, limits);
        }
        outcome
    }

    /// Releases the lease of a session that has no slot, if it took the lease and then did not wake.
    pub async fn release_unused_lease(&mut self) {
        if let Some(saver) = self.interpreter.saver.clone() {
            // Nothing is lost if this fails: whoever asks for the lease is told that it is free.
            let _ = self.release_lease(&saver).await;
            self.leave_memory().await;
        }
    }

    /// Ends a saved session and deletes it from the store.
    pub async fn delete(&mut self) -> anyhow::Result<()> {
        let mut outcome = self.ensure_lease_to_discard(NameRequirement::to_manage(&self.session.key)).await;
        self.exit_python().await;
        if let (Ok(()), Some(saver)) = (&outcome, &self.interpreter.saver) {
            outcome = saver.lease().delete().await.context("the session was closed, but its save could not be deleted");
        }
        self.leave_memory().await;
        self.session.usage.lock().calls = 0;
        outcome
    }

    /// Drops the session's Python, saver, slot, shell and unread output, without saving anything.
    pub async fn leave_memory(&mut self) {
        self.interpreter.end_recording().await;
        self.discard_python();
        self.interpreter.saver = None;
        self.session.transition(SessionEvent::Unloaded);
        self.session.reset_shell_and_output().await;
    }
}
