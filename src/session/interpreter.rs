//! A session's Python, through all that can happen to its process.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use parking_lot::Mutex;

use super::explain::{self, Recovery};
use super::introduction::{self, Contents};
use super::live::{Live, Trouble};
use super::prelude::Prelude;
use super::saver::Saver;
use super::supervision::Loss;
use super::{Call, Fault, Outcome, Transcript};
use crate::broker::Mounts;
use crate::config::Limits;
use crate::metrics::METRICS;
use crate::pool::{Checkpoint, Opening, Pool};
use crate::wire::{Ending, Task};

/// How long a worker may take over a call that the server makes as part of another.
const INTERNAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a session's exit handlers and finalisers may take.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Interpreter {
    pool: Arc<Pool>,
    limits: Limits,
    /// Those of its owner.
    mounts: Mounts,
    state: State,
    /// None once the session has done anything but import.
    prelude: Option<Prelude>,
    /// For a saved session, while this server has its lease.
    pub(super) saver: Option<Arc<Saver>>,
}

enum State {
    /// It has no process. The next call starts one: from the session's save, or else a clean one.
    Unstarted,
    Live(Box<Live>),
}

impl Interpreter {
    pub fn new(pool: Arc<Pool>, limits: Limits, mounts: Mounts) -> Self {
        Self { pool, limits, mounts, state: State::Unstarted, prelude: None, saver: None }
    }

    /// Runs `call` to its end, whatever happens to the worker. Follow it with [`Self::settle`].
    pub async fn run(&mut self, call: &Call) {
        call.finish(self.carry_out(call).await);
    }

    /// The same, but leaves it to the caller to finish `call`.
    pub(super) async fn carry_out(&mut self, call: &Call) -> Outcome {
        let _in_progress = self.pool.templates.count_call();
        let outcome = self.perform(call).await;
        self.keep_long_output(call).await;
        if let State::Live(live) = &mut self.state {
            live.notes.drain(..).for_each(|note| call.transcript.lock().note(note));
        }
        outcome
    }

    /// Restores the session's save, if it has one and no process. What did not come back is noted in `unread`.
    pub(super) async fn resume(&mut self, unread: &Mutex<Transcript>) -> anyhow::Result<()> {
        if let (State::Unstarted, Some(saver)) = (&self.state, &self.saver)
            && let Some(successor) = saver.resume(self.mounts.clone()).await.map_err(explain::cannot_resume)?
        {
            self.limits.max_memory = self.pool.nursery.max_memory_for(successor.worker.stored_bundle());
            let mut live = Live::resumed(successor);
            live.notes.drain(..).for_each(|note| unread.lock().note(note));
            self.state = State::Live(live.into());
        }
        Ok(())
    }

    /// Ends the process as CPython ends, so that open files are completed, and forgets its state. `call` is a
    /// [`Task::Exit`]. A worker whose call was abandoned is just killed.
    pub async fn exit_with(&mut self, call: &Call) {
        self.prelude = None;
        let outcome = match std::mem::replace(&mut self.state, State::Unstarted) {
            State::Live(mut live) if !live.is_in_call() => match live.run(call, false, self.limits).await {
                Ok(ending) => explain::ended_call(call, ending, self.limits),
                Err(loss) => explain::lost_call(call, &loss, self.limits),
            },
            _ => Outcome::Returned,
        };
        call.finish(outcome);
    }

    /// See [`Self::exit_with`]. What is printed meanwhile is dropped.
    pub(super) async fn exit(&mut self) {
        self.exit_with(&Call::internal(Task::Exit, Bytes::new(), self.limits, EXIT_TIMEOUT)).await;
    }

    /// Keeps the worker of an abandoned call from doing more, and from slowing the last save.
    pub(super) fn freeze(&mut self) {
        if let State::Live(live) = &mut self.state {
            live.freeze();
        }
    }

    /// Kills the process and forgets its state.
    pub(super) fn discard(&mut self) {
        (self.state, self.prelude) = (State::Unstarted, None);
        self.limits.max_memory = self.pool.nursery.max_memory_for(None);
    }

    pub(super) fn take_state_of(&mut self, other: Self) {
        (self.state, self.prelude, self.limits) = (other.state, other.prelude, other.limits);
    }

    fn live(&self) -> Option<&Live> {
        if let State::Live(live) = &self.state { Some(live) } else { None }
    }

    pub(super) fn is_live(&self) -> bool {
        self.live().is_some()
    }

    pub(super) fn has_leftovers(&self) -> bool {
        self.live().is_some_and(Live::has_leftovers)
    }

    pub(super) fn runs_stored_bundle(&self) -> bool {
        self.live().is_some_and(Live::runs_stored_bundle)
    }

    /// See [`Live::take_changed_bytes`].
    pub(super) fn take_changed_bytes(&mut self, ran_for: Duration) -> u64 {
        let State::Live(live) = &mut self.state else { return 0 };
        live.take_changed_bytes(ran_for, self.pool.nursery.forks()).min(self.limits.max_memory)
    }

    /// See [`Live::current_checkpoint`].
    pub(super) fn checkpoint(&self) -> Option<Checkpoint> {
        self.live()?.current_checkpoint()
    }

    /// See [`Live::perishables`].
    pub(super) fn perishables(&self) -> Vec<String> {
        self.live().map(Live::perishables).unwrap_or_default()
    }

    /// After a reply: takes the checkpoint, and lets the worker run on only if it has a reason to.
    pub async fn settle(&mut self) {
        self.take_checkpoint().await;
        if let State::Live(live) = &mut self.state {
            live.release();
        }
    }

    pub(super) async fn take_checkpoint(&mut self) {
        if let (true, State::Live(live)) = (self.takes_checkpoints(), &mut self.state) {
            live.take_checkpoint(&self.pool.copier).await;
        }
    }

    /// After [`Self::settle`], if no call is waiting: spares the next one the cost of the checkpoint.
    pub fn rehearse(&mut self) {
        if let State::Live(live) = &mut self.state {
            live.rehearse();
        }
    }

    /// Makes the worker stand still. Follow it with [`Self::settle`].
    pub(super) async fn pause(&mut self, unread: &Mutex<Transcript>) {
        self.run_unasked(Call::new(Task::Pause, Bytes::new(), self.limits), unread).await;
    }

    /// Asks the worker for its working folder and variables.
    pub(super) async fn contents(&mut self, unread: &Mutex<Transcript>) -> Option<Contents> {
        let cell = Task::Cell { packages: Vec::new() };
        let call = Call::internal(cell, introduction::reporting_cell(), self.limits, INTERNAL_TIMEOUT);
        serde_json::from_slice(&self.run_unasked(call, unread).await?).ok()
    }

    /// Runs a call that has no reply, and returns its payload. What is printed or noted meanwhile goes to `unread`.
    async fn run_unasked(&mut self, call: Call, unread: &Mutex<Transcript>) -> Option<Bytes> {
        *call.transcript.lock() = unread.lock().take();
        self.run(&call).await;
        let mut transcript = call.transcript.into_inner();
        transcript.traceback.take();
        let payload = transcript.payload.take();
        *unread.lock() = Transcript { outcome: None, ..transcript };
        payload.map(|(bytes, _)| bytes)
    }

    /// Copies the state. Also returns the notes for the copy's first reply: those that this session has yet to give, and
    /// what the copy lacks. Follow it with [`Self::settle`], on both.
    pub async fn fork(&mut self, unread: &Mutex<Transcript>) -> anyhow::Result<(Self, Vec<String>)> {
        self.pause(unread).await;
        let State::Live(live) = &mut self.state else { bail!("cannot start Python") };
        let copy = live.fork(&self.pool.copier).await.context("cannot fork")?;
        let mut copy =
            Self { state: State::Live(copy.into()), ..Self::new(self.pool.clone(), self.limits, self.mounts.clone()) };
        let unread_of_copy =
            Mutex::new(Transcript { notes: unread.lock().notes.clone(), ..Transcript::new(self.limits.max_output) });
        copy.run_unasked(Call::internal(Task::Forked, Bytes::new(), self.limits, INTERNAL_TIMEOUT), &unread_of_copy)
            .await;
        ensure!(copy.is_live(), "cannot fork: the copy ended as soon as it was made");
        Ok((copy, unread_of_copy.into_inner().notes))
    }

    /// Between calls: waits for something to need attention. Safe to cancel. Pass the result to [`Self::mend`].
    pub(super) async fn watch(&mut self, unread: &Mutex<Transcript>) -> Trouble {
        match &mut self.state {
            State::Unstarted => std::future::pending().await,
            State::Live(live) => live.watch(unread, self.limits).await,
        }
    }

    /// Replaces the worker or the checkpoint.
    pub(super) async fn mend(&mut self, trouble: Trouble, unread: &Mutex<Transcript>) {
        match (trouble, &mut self.state) {
            (_, State::Unstarted) => {}
            (Trouble::WorkerLost(loss), State::Live(_)) => {
                let note = self.recover_between_calls(loss).await;
                unread.lock().note(note);
                self.settle().await;
            }
            (Trouble::CheckpointDied, State::Live(live)) => {
                live.forget_checkpoint();
                // A worker whose leftovers are running cannot be forked before its next call has ended.
                if !live.has_leftovers() {
                    self.settle().await;
                }
            }
        }
    }

    /// A saved session always does, since it is saved from them.
    fn takes_checkpoints(&self) -> bool {
        self.pool.copier.takes_checkpoints() || self.saver.is_some()
    }

    async fn perform(&mut self, call: &Call) -> Outcome {
        let mut attempt = self.attempt(call).await;
        if let Err(loss) = &attempt
            && !call.has_started()
        {
            // The worker never began this call, so another can run it.
            let note = self.recover_between_calls(loss.clone()).await;
            call.transcript.lock().note(note);
            attempt = self.attempt(call).await;
        }
        match attempt {
            Ok(outcome) => outcome,
            Err(loss) => {
                let (loss, recovery) = self.recover(loss).await;
                if call.has_state_to_keep() {
                    call.transcript.lock().note(recovery.note_for_call());
                }
                explain::lost_call(call, &loss, self.limits)
            }
        }
    }

    /// Runs `call` on the worker, which is started if need be.
    async fn attempt(&mut self, call: &Call) -> Result<Outcome, Loss> {
        if let Err(error) = self.resume(&call.transcript).await {
            return Ok(Outcome::failed(Fault::NotRun, format!("{error:#}")));
        }
        let (takes_checkpoints, limits, templates) = (self.takes_checkpoints(), self.limits, &self.pool.templates);
        let may_use_template = matches!(self.state, State::Unstarted) || self.prelude.is_some();
        let code = call.opening_code().filter(|_| may_use_template);
        let opening = code.map_or_else(Opening::default, |code| templates.read_opening(code));
        let mut prelude = self.prelude.take();
        if let (State::Live(live), Some(prelude)) = (&mut self.state, &prelude)
            && let Some(worker) = prelude.worker_further_on(templates, &opening).await
        {
            live.replace_worker(worker.with_mounts(self.mounts.clone()));
        }
        loop {
            match &mut self.state {
                State::Unstarted => match templates.worker_for(&opening.modules).await {
                    Ok(worker) => {
                        let live = Live::new(worker.with_mounts(self.mounts.clone()));
                        (self.state, prelude) = (State::Live(live.into()), Some(Prelude::default()))
                    }
                    Err(error) => return Ok(Outcome::failed(Fault::Other, format!("Cannot start Python: {error:#}."))),
                },
                State::Live(live) => {
                    let ending = live.run(call, takes_checkpoints, limits).await?;
                    if ending == Ending::Returned && !live.has_leftovers() {
                        self.prelude = prelude.and_then(|prelude| prelude.after(call, opening));
                    }
                    return Ok(explain::ended_call(call, ending, limits));
                }
            }
        }
    }

    /// Ends the worker and goes back to the checkpoint. Also returns what `loss` really was.
    async fn recover(&mut self, loss: Loss) -> (Loss, Recovery) {
        let State::Live(live) = std::mem::replace(&mut self.state, State::Unstarted) else {
            return (loss, Recovery::Whole);
        };
        self.prelude = None;
        let (loss, mut recovery, successor) = live.roll_back(loss, &self.pool.copier).await;
        if let Some(successor) = successor {
            self.state = State::Live(successor.into());
        }
        if let (Recovery::Lost, Some(saver)) = (&recovery, &self.saver) {
            recovery = saver.fall_back().await.map_or(Recovery::Lost, Recovery::ToSave);
        }
        let state = if let Recovery::Lost = recovery { "lost" } else { "restored" };
        METRICS.losses.get_or_create(&[("state", state)]).inc();
        (loss, recovery)
    }

    /// Returns the note for the next reply.
    async fn recover_between_calls(&mut self, loss: Loss) -> String {
        let had_leftovers = self.has_leftovers();
        let (loss, recovery) = self.recover(loss).await;
        explain::loss_between_calls(&loss, recovery, had_leftovers, self.limits)
    }

    /// If the reply to `call` will be cut, has the worker keep all the output in a file, and names that.
    async fn keep_long_output(&mut self, call: &Call) {
        let Some(archive) = call.transcript.lock().take_archive() else { return };
        let Some(text) = archive.text_if_over(self.limits.max_output) else { return };
        let keeping = Call::internal(Task::KeepOutput, text, self.limits, INTERNAL_TIMEOUT);
        let outcome = self.perform(&keeping).await;

        let (kept, mut transcript) = (keeping.transcript.into_inner(), call.transcript.lock());
        transcript.note(match (outcome, kept.payload) {
            (Outcome::Returned, Some((path, _))) => archive.note_on_file(&String::from_utf8_lossy(&path)),
            (Outcome::Raised { message, .. } | Outcome::Failed { message, .. }, _) => {
                format!("The output that was cut could not be kept in a file: {message:.300}")
            }
            _ => "The output that was cut could not be kept in a file.".into(),
        });
        kept.notes.into_iter().for_each(|note| transcript.note(note));
    }
}
