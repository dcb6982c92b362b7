//! A saved session's way into memory and out of it. To be awake it needs its lease, a seat and its Python, in that
//! order. One that is not saved needs only the seat.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Creation, Runner};
use crate::persist::store::{Absent, Intent, LeaseLost, PreviousLease, Record, StoredOutput, Taken, Unreadable};
use crate::persist::{Manifest, PendingSave};
use crate::persist::{NO_CHECKPOINT, PendingWrite, Saver};
use crate::session::exec::explain;
use crate::session::lifecycle::job::{Need, NoSuchSession, SleepReason, name_is_taken};
use crate::session::lifecycle::session::Persistence;
use crate::session::lifecycle::state::Event;
use crate::session::lifecycle::stored_output;
use crate::session::output::note::Note;

/// How long a save may keep a reply, or another server, waiting.
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the last save may take when the server ends.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(40);
const POLL: Duration = Duration::from_millis(5);

impl Runner {
    /// Safe to cancel.
    pub async fn wake(&mut self, need: Need) -> anyhow::Result<()> {
        self.hold(need).await?;
        self.shared.table.acquire_slot(&self.session).await?;
        if self.interpreter.is_live() {
            return Ok(());
        }
        self.session.transition(Event::ResumeBegan);
        let resumed = self.interpreter.resume(&self.session.unread).await;
        self.session.transition(if resumed.is_ok() { Event::Resumed } else { Event::ResumeFailed });
        resumed
    }

    /// Gets the lease, unless the session has it or needs none.
    pub async fn hold(&mut self, need: Need) -> anyhow::Result<()> {
        let key = &self.session.key;
        let intent = match (self.creation, need) {
            (Creation::NewHandle, _) => Intent::Mint,
            (_, Need::Existing) => Intent::Resume,
            _ if key.is_handle() => Intent::Resume,
            _ => Intent::Use,
        };
        self.take_lease(intent).await?;
        match need {
            Need::Unused if !self.session.state().is_new() => Err(name_is_taken(&self.session.key)),
            _ => Ok(()),
        }
    }

    /// The same for a session whose state is to be thrown away.
    async fn hold_to_discard(&mut self, need: Need) -> anyhow::Result<()> {
        if self.creation == Creation::Named {
            match self.take_lease(Intent::Discard).await {
                Err(error) if error.is::<NoSuchSession>() && need == Need::Any => {}
                outcome => return outcome,
            }
        }
        self.hold(need).await
    }

    async fn take_lease(&mut self, intent: Intent) -> anyhow::Result<()> {
        let (session, shared) = (self.session.clone(), self.shared.clone());
        let (Persistence::Saved, Some(store), Some(place)) = (session.persistence, &shared.store, session.key.place())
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
        let blank = Record::new(session.key.scope.workspace().map(String::from), session.key.name.clone());
        let Taken { lease, before, trouble } = match store.take(&place, blank, intent).await {
            Ok(taken) => taken,
            Err(error) if error.is::<Absent>() => bail!(NoSuchSession::at(&session.key)),
            Err(error) if error.is::<Unreadable>() => return Err(explain::cannot_resume(error)),
            Err(error) => return Err(error.context("cannot open the session, so this call was not run")),
        };
        let record = lease.record();
        self.creation = Creation::Named;
        session.transition(Event::LeaseTaken { exists: before != PreviousLease::None });
        session.usage.lock().calls = record.calls;
        let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
        (self.created, self.last_call) = (record.created.map(time), time(record.used));
        self.last_call_end = record.save.as_ref().map(|save| save.after.clone());
        stored_output::restore(&session, lease.take_stored_output(), shared.limits);
        if before == PreviousLease::Broken {
            session.note(Note::ServerCrashed { saved: record.save.map(|save| save.after) });
        }
        let saver = Saver::start(lease, shared.saves.clone(), shared.backlog.clone(), session.is_save_failing.clone());
        trouble.iter().for_each(|trouble| saver.fail(trouble));
        self.interpreter.saver = Some(Arc::new(saver));
        Ok(())
    }

    /// Before the reply to a change that took `ran_for`: saves it first, if its save would otherwise come too late.
    pub async fn save_if_lagging(&mut self, ran_for: Duration, abandon: &CancellationToken) {
        let Some(saver) = self.interpreter.saver.clone() else { return };
        self.ticket = saver.ticket(self.interpreter.take_changed_bytes(ran_for));
        if saver.is_lagging() {
            self.interpreter.take_checkpoint().await;
            self.offer();
            abandon.run_until_cancelled(saver.catch_up()).await;
        }
    }

    /// Has the checkpoint saved soon, if the store lacks it.
    pub fn offer(&mut self) {
        let ticket = self.ticket.take();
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
            None if self.interpreter.is_live() => return saver.note_missing_checkpoint(),
            // The call was undone, and the session is as its save is.
            None => {}
        }
        self.session.transition(Event::SaveQueued);
    }

    fn unsaveable_resources(&self) -> Vec<String> {
        let shell = self.session.terminal.has_live_shell().then(|| "the shell".into());
        shell.into_iter().chain(self.interpreter.unsaveable_resources()).collect()
    }

    pub async fn reset(&mut self) -> anyhow::Result<()> {
        let held = self.hold_to_discard(Need::Any).await;
        self.exit_python().await;
        self.discard_python();
        self.created = Some(SystemTime::now());
        self.session.reset_shell_and_output().await;
        held?;
        let Some(saver) = self.interpreter.saver.clone() else { return Ok(()) };
        saver.offer(PendingWrite::Clear, None);
        let cleared = timeout(REPLY_TIMEOUT, saver.flush()).await.context("the store is slow").flatten();
        cleared.context(match self.session.state().has_slot() {
            true => "the session was reset, but its earlier save is not deleted yet",
            false => "the session could not be reset",
        })
    }

    /// Ends Python in good order. A sleeping session is woken for that if it has files to complete. One that cannot be
    /// woken must still be given up.
    async fn exit_python(&mut self) {
        if let Some(saver) = self.interpreter.saver.clone().filter(|_| !self.interpreter.is_live()) {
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
        self.session.transition(Event::Discarded);
    }

    /// If the session cannot be saved it stays awake, unless the server is ending.
    pub async fn sleep(&mut self, why: SleepReason) {
        let Some(saver) = self.interpreter.saver.clone() else { return };
        if why != SleepReason::Shutdown && self.session.has_waiting_job() {
            return;
        }
        if !self.session.state().is_aborted() && self.interpreter.has_background_code() {
            // What they have done since the last call is part of the state.
            self.interpreter.pause(&self.session.unread).await;
            self.session.transition(Event::Changed);
        }
        if !self.session.state().is_aborted() && self.session.state().unsaved().changes {
            // Its leftovers stay paused, or they would do again after waking what they did meanwhile.
            self.interpreter.take_checkpoint().await;
        }
        let session = self.session.clone();
        let is_needed = async {
            while why != SleepReason::Unused || !session.has_waiting_job() {
                tokio::time::sleep(POLL).await;
            }
        };
        let patience = if why == SleepReason::Handover { REPLY_TIMEOUT } else { SHUTDOWN_TIMEOUT };
        let saved = tokio::select! {
            saved = timeout(patience, self.save_now(&saver)) => saved.context("the store is slow").flatten(),
            () = is_needed => return,
        };
        match saved {
            Ok(()) => {}
            Err(_) if !saver.is_still_ours().await => return self.leave_memory().await,
            Err(error) if why == SleepReason::Shutdown => {
                self.session.note(Note::UnsavedAtShutdown { error: format!("{error:#}"), saved: saver.last_saved() })
            }
            Err(error) => return saver.fail(&error),
        }
        match self.release(&saver).await {
            Err(error) if why != SleepReason::Shutdown && !error.is::<LeaseLost>() => saver.fail(&error),
            _ => self.leave_memory().await,
        }
    }

    async fn save_now(&mut self, saver: &Saver) -> anyhow::Result<()> {
        if !self.session.state().unsaved().changes && !saver.is_behind() && !saver.is_intact().await? {
            self.session.transition(Event::Changed);
        }
        self.offer();
        saver.flush().await?;
        anyhow::ensure!(!self.session.state().unsaved().changes, NO_CHECKPOINT);
        Ok(())
    }

    /// Gives up the lease. After a failure the session is as it was.
    async fn release(&mut self, saver: &Saver) -> anyhow::Result<()> {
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

    /// For a session that has no seat: gives up any lease that it took on the way to one.
    pub async fn let_go(&mut self) {
        if let Some(saver) = self.interpreter.saver.clone() {
            // Nothing is lost if this fails: whoever asks for the lease is told that it is free.
            let _ = self.release(&saver).await;
            self.leave_memory().await;
        }
    }

    pub async fn delete(&mut self) -> anyhow::Result<()> {
        let mut outcome = self.hold_to_discard(Need::to_manage(&self.session.key)).await;
        self.exit_python().await;
        if let (Ok(()), Some(saver)) = (&outcome, &self.interpreter.saver) {
            outcome = saver.lease().delete().await.context("the session was closed, but its save could not be deleted");
        }
        self.leave_memory().await;
        self.session.usage.lock().calls = 0;
        outcome
    }

    pub async fn leave_memory(&mut self) {
        self.discard_python();
        self.interpreter.saver = None;
        self.session.transition(Event::Unloaded);
        self.session.reset_shell_and_output().await;
    }
}
