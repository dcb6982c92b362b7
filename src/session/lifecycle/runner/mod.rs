//! A session's own task, which does its jobs in order and watches over it between them.

mod sleep;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::job::{Forked, Job, Need, SleepReason};
use super::session::{Persistence, Session};
use super::state::Event;
use super::state_note::{ExistingState, Uses};
use crate::config::Limits;
use crate::persist::store::{CallEnd, Store};
use crate::persist::{Backlog, Saves, Ticket};
use crate::pool::Pool;
use crate::session::exec::call::Call;
use crate::session::exec::explain;
use crate::session::exec::interpreter::Interpreter;
use crate::session::output::full_output::FullOutput;
use crate::session::output::note::{EndReason, Note};
use crate::session::output::requeued::RequeuedOutput;
use crate::session::output::timeline::Timeline;
use crate::session::output::transcript::{Fault, Outcome, Transcript};
use crate::session::registry::table::SessionTable;
use crate::wire::Task;

const ABANDONED: &str = "the session was reset or closed";

/// What all sessions use.
pub struct SharedContext {
    pub pool: Arc<Pool>,
    pub saves: Arc<Saves>,
    pub store: Option<Arc<Store>>,
    pub limits: Limits,
    pub table: SessionTable,
    pub backlog: Arc<Backlog>,
    pub uses: Uses,
    /// Bounds the interpreters that are still exiting after their sessions were closed, and so have no seat.
    pub exits: Semaphore,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Creation {
    /// Under a name or a handle that a caller gave.
    Named,
    /// Under a handle that has just been made up.
    NewHandle,
    TemporarySession,
}

pub struct Runner {
    session: Arc<Session>,
    shared: Arc<SharedContext>,
    interpreter: Interpreter,
    /// It becomes [`Creation::Named`] once the store knows of the handle.
    creation: Creation,
    /// The last call that has ended, or the fork that made the session.
    last_call_end: Option<CallEnd>,
    /// Counts that change in the backlog, until it is offered.
    ticket: Option<Ticket>,
    /// When the session began or was last reset, if that is known.
    created: Option<SystemTime>,
    last_call: SystemTime,
}

impl Runner {
    /// Ends when the session is closed, or has left memory.
    pub async fn run(session: Arc<Session>, shared: Arc<SharedContext>, creation: Creation) {
        let runner = Self {
            interpreter: Interpreter::new(shared.pool.clone(), shared.limits, session.mounts.clone()),
            session: session.clone(),
            shared: shared.clone(),
            creation,
            last_call_end: None,
            ticket: None,
            created: Some(SystemTime::now()),
            last_call: SystemTime::now(),
        };
        // A task of its own, so that even a panic leaves no caller waiting.
        match tokio::spawn(runner.work_and_exit()).await {
            Err(_) if session.persistence == Persistence::InMemory => shared.table.end(&session, EndReason::Failed),
            _ => shared.table.remove(&session),
        }
        session.close();
    }

    async fn work_and_exit(mut self) {
        self.work().await;
        let shared = self.shared.clone();
        if let (false, Ok(_permit)) = (self.session.persistence == Persistence::Saved, shared.exits.try_acquire()) {
            self.interpreter.exit().await;
        }
    }

    async fn work(&mut self) {
        let session = self.session.clone();
        while !session.closed.is_cancelled() {
            let started = session.queue.lock().start_job();
            if let Some((job, abandon)) = started {
                session.closed.run_until_cancelled(self.perform(job, &abandon)).await;
                session.end_job();
                // Closing does not cut a checkpoint short, as the worker could then not exit in good order.
                self.settle().await;
                continue;
            }
            if !session.state().has_slot() {
                self.let_go().await;
                if session.is_unused() {
                    return session.close();
                }
            }
            if session.is_shutting_down() && !session.has_waiting_job() {
                return;
            }
            session.closed.run_until_cancelled(self.idle()).await;
        }
    }

    /// Waits for the next job, or deals with one thing that comes before it.
    async fn idle(&mut self) {
        let (session, saver) = (&self.session, self.interpreter.saver.clone());
        let wanted = async {
            match &saver {
                Some(saver) => saver.lease().wanted().await,
                None => std::future::pending().await,
            }
        };
        if session.has_waiting_job() {
            return;
        }
        tokio::select! {
                    biased;
                    () = session.wake_runner.notified() => {}
                    trouble = self.interpreter.watch(&session.unread) => {
                        self.interpreter.mend(trouble, &session.unread).await;
                        if saver.is_some_and(|saver| saver.is_behind()) {
        session.transition(Event::Changed);
        }
                        self.offer();
                    }
                    // Whoever wants it asks again.
                    () = wanted => if !session.terminal.is_busy() {
                        drop(session.sleep(SleepReason::Handover));
                    },
                }
    }

    async fn perform(&mut self, job: Job, abandon: &CancellationToken) {
        let session = self.session.clone();
        match job {
            Job::Run(call) => {
                tokio::select! {
                    biased;
                    () = self.answer(&call, abandon) => {}
                    never = session.withdraw_overdue_jobs() => match never {},
                }
                session.terminal.end_cell().await;
            }
            Job::Wake(need, reply) => {
                let woken = abandon.run_until_cancelled(self.wake(need)).await;
                let _ = reply.send(woken.context(ABANDONED).flatten());
            }
            Job::Fork(reply) => {
                let forked = self.unless(abandon, async |runner| runner.fork().await).await;
                let _ = reply.send(forked.context(ABANDONED).flatten());
            }
            Job::Become(state, reply) => {
                let became = abandon.run_until_cancelled(self.become_copy(state)).await;
                if let Some(Ok(())) = became {
                    self.save_if_lagging(Duration::ZERO, abandon).await;
                }
                let _ = reply.send(became.context(ABANDONED).flatten());
            }
            Job::Reset(reply) => drop(reply.send(self.reset().await)),
            Job::Delete(reply) => drop(reply.send(self.delete().await)),
            Job::Sleep(why, _done) => self.sleep(why).await,
        }
    }

    /// None if `work`, which uses the worker, was abandoned.
    async fn unless<T>(&mut self, abandon: &CancellationToken, work: impl AsyncFnOnce(&mut Self) -> T) -> Option<T> {
        if abandon.is_cancelled() {
            return None;
        }
        let outcome = abandon.run_until_cancelled(work(self)).await;
        if outcome.is_none() {
            self.session.transition(Event::JobAbandoned);
            self.interpreter.freeze();
        }
        outcome
    }

    /// Runs `call` and finishes it.
    async fn answer(&mut self, call: &Call, abandon: &CancellationToken) {
        let Some(outcome) = self.unless(abandon, async |runner| runner.run_call(call).await).await else {
            call.fail(Fault::Other, explain::abandoned_call(self.session.is_shutting_down()));
            if self.session.is_shutting_down() && call.has_started() && !call.task.is_read_only() {
                self.session.note(Note::UndoneAtShutdown { summary: call.summary() });
            }
            return;
        };
        if let (Some(saver), Some(started)) = (self.interpreter.saver.clone(), call.started.get()) {
            *call.activity.lock() = Some("saving its session".into());
            self.save_if_lagging(started.elapsed(), abandon).await;
            saver.warning().into_iter().for_each(|warning| call.transcript.lock().note(warning));
        }
        call.finish(outcome);
    }

    /// Notes what state the session has, for a caller who may not know.
    async fn add_state_note(&mut self, call: &Call) {
        let contents = self.interpreter.contents(&self.session.unread).await;
        let runs_earlier_release = self.interpreter.runs_stored_bundle();
        let state = ExistingState { created: self.created, last_call: self.last_call, contents, runs_earlier_release };
        match call.is_background {
            true => self.session.note(state.note()),
            false => drop(call.note_on_state.set(state.note())),
        }
    }

    async fn run_call(&mut self, call: &Call) -> Outcome {
        let session = self.session.clone();
        *call.activity.lock() = (!session.state().has_slot()).then(|| "waking its session".into());
        let woken = tokio::select! {
            biased;
            woken = self.wake(Need::Any) => woken,
            () = call.stop_asked() => return Outcome::failed(Fault::Interrupted, "Stopped before it started."),
        };
        if let Err(error) = woken {
            return Outcome::failed(Fault::NotRun, format!("{error:#}"));
        }
        *call.activity.lock() = None;
        if call.state_note_policy.is_due(&session.key, self.last_call, &self.shared.uses) && self.interpreter.is_live()
        {
            self.add_state_note(call).await;
        }
        session.usage.lock().calls += 1;
        let full_output = matches!(call.task, Task::Cell { .. }).then(FullOutput::default);
        let unread = session.take_unread();
        *call.inherited.lock() = RequeuedOutput::from(&unread);
        let timeline = call.keeps_timeline.then(|| Timeline::after(&unread));
        *call.transcript.lock() = Transcript { interleaved: call.interleaved, full_output, timeline, ..unread };
        let mut outcome = self.interpreter.carry_out(call).await;
        let number = session.usage.lock().calls;
        let is_first = self.last_call_end.replace(CallEnd::now(number, call.summary())).is_none() && number == 1;
        session.transition(Event::Changed);
        self.last_call = SystemTime::now();

        let is_transfer = matches!(call.task, Task::ReceiveFile { .. } | Task::SendFile { .. } | Task::PdfPage { .. });
        if is_first && !is_transfer && !session.key.is_handle() && matches!(outcome, Outcome::Raised { .. }) {
            call.transcript.lock().note(Note::FirstCallRaised {
                scope: session.key.scope.clone(),
                is_saved: session.persistence == Persistence::Saved,
            });
        }
        if let Outcome::Failed { fault: Fault::NotRun, .. } = outcome {
            // Its reply will be the error alone.
            let requeued = RequeuedOutput::from(&call.transcript.lock().take());
            session.requeue(requeued);
        }
        if let Some(saver) = self.interpreter.saver.clone()
            && !saver.is_still_ours().await
        {
            outcome = Outcome::failed(Fault::Other, explain::TAKEN_OVER_IN_CALL);
            self.leave_memory().await;
        }
        outcome
    }

    async fn fork(&mut self) -> anyhow::Result<Forked> {
        self.wake(Need::to_manage(&self.session.key)).await?;
        self.interpreter.fork(&self.session.unread).await
    }

    async fn become_copy(&mut self, state: oneshot::Receiver<anyhow::Result<Forked>>) -> anyhow::Result<()> {
        self.hold(Need::Unused).await?;
        let (copy, notes) = state.await.map_err(|_| anyhow!(ABANDONED))??;
        self.shared.table.acquire_slot(&self.session).await?;
        self.interpreter.take_state_of(copy);
        notes.into_iter().for_each(|note| self.session.note(note));
        self.last_call_end = Some(CallEnd::now(0, "the fork that made it".into()));
        self.session.transition(Event::Forked);
        Ok(())
    }

    /// After a job and its reply.
    async fn settle(&mut self) {
        if self.session.state().is_aborted()
            || self.session.persistence == Persistence::OneCall
            || self.session.closed.is_cancelled()
        {
            return;
        }
        // This comes first, as another owner may ask for its seat during the checkpoint.
        let has_resources =
            self.interpreter.has_background_code() || !self.interpreter.unsaveable_resources().is_empty();
        self.session.transition(Event::JobEnded { has_resources });
        self.interpreter.settle().await;
        self.offer();
        if !self.session.has_waiting_job() {
            self.interpreter.rehearse();
        }
    }
}
