//! A session's Python, through all that can happen to its process.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use parking_lot::Mutex;

use super::call::Call;
use super::explain;
use super::import_history::ImportHistory;
use super::live::{Live, Trouble};
use super::supervision::Loss;
use crate::broker::Mounts;
use crate::config::Limits;
use crate::metrics::METRICS;
use crate::persist::Saver;
use crate::pool::{Checkpoint, LeadingImports, Pool};
use crate::session::lifecycle::state_note::{self, Contents};
use crate::session::output::note::{Note, Recovery, THIS_CALL};
use crate::session::output::transcript::{Fault, Outcome, Transcript};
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
    import_history: Option<ImportHistory>,
    /// For a saved session, while this server has its lease.
    pub saver: Option<Arc<Saver>>,
}

enum State {
    /// It has no process. The next call starts one: from the session's save, or else a clean one.
    Unstarted,
    Live(Box<Live>),
}

impl Interpreter {
    pub fn new(pool: Arc<Pool>, limits: Limits, mounts: Mounts) -> Self {
        Self { pool, limits, mounts, state: State::Unstarted, import_history: None, saver: None }
    }

    /// Runs `call` to its end, whatever happens to the worker. Follow it with [`Self::settle`].
    pub async fn run(&mut self, call: &Call) {
        call.finish(self.carry_out(call).await);
    }

    /// The same, but leaves it to the caller to finish `call`.
    pub async fn carry_out(&mut self, call: &Call) -> Outcome {
        let _in_progress = self.pool.templates.count_call();
        let outcome = self.perform(call).await;
        self.keep_long_output(call).await;
        if let State::Live(live) = &mut self.state {
            live.notes.drain(..).for_each(|note| call.transcript.lock().note(note));
        }
        outcome
    }

    /// Restores the session's save, if it has one and no process. What did not come back is noted in `unread`.
    pub async fn resume(&mut self, unread: &Mutex<Transcript>) -> anyhow::Result<()> {
        if let (State::Unstarted, Some(saver)) = (&self.state, &self.saver)
            && let Some(copy) = saver.resume(self.mounts.clone()).await.map_err(explain::cannot_resume)?
        {
            self.limits.max_memory = self.pool.factory.max_memory_for(copy.worker.stored_bundle());
            let mut live = Live::resumed(copy);
            live.notes.drain(..).for_each(|note| unread.lock().note(note));
            self.state = State::Live(live.into());
        }
        Ok(())
    }

    /// Ends the process as CPython ends, so that open files are completed, and forgets its state. `call` is a
    /// [`Task::Exit`]. A worker whose call was abandoned is just killed.
    pub async fn exit_with(&mut self, call: &Call) {
        self.import_history = None;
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
    pub async fn exit(&mut self) {
        self.exit_with(&Call::internal(Task::Exit, Bytes::new(), self.limits, EXIT_TIMEOUT)).await;
    }

    /// Keeps the worker of an abandoned call from doing more, and from slowing the last save.
    pub fn freeze(&mut self) {
        if let State::Live(live) = &mut self.state {
            live.freeze();
        }
    }

    /// Kills the process and forgets its state.
    pub fn discard(&mut self) {
        (self.state, self.import_history) = (State::Unstarted, None);
        self.limits.max_memory = self.pool.factory.max_memory_for(None);
    }

    pub fn take_state_of(&mut self, other: Self) {
        (self.state, self.import_history, self.limits) = (other.state, other.import_history, other.limits);
    }

    fn live(&self) -> Option<&Live> {
        if let State::Live(live) = &self.state { Some(live) } else { None }
    }

    pub fn is_live(&self) -> bool {
        self.live().is_some()
    }

    pub fn has_background_code(&self) -> bool {
        self.live().is_some_and(Live::has_background_code)
    }

    pub fn runs_stored_bundle(&self) -> bool {
        self.live().is_some_and(Live::runs_stored_bundle)
    }

    /// See [`Live::take_changed_bytes`].
    pub fn take_changed_bytes(&mut self, ran_for: Duration) -> u64 {
        let State::Live(live) = &mut self.state else { return 0 };
        live.take_changed_bytes(ran_for, self.pool.factory.forks()).min(self.limits.max_memory)
    }

    /// See [`Live::current_checkpoint`].
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.live()?.current_checkpoint()
    }

    /// See [`Live::unsaveable_resources`].
    pub fn unsaveable_resources(&self) -> Vec<String> {
        self.live().map(Live::unsaveable_resources).unwrap_or_default()
    }

    /// After a reply: takes the checkpoint, and lets the worker run on only if it has a reason to.
    pub async fn settle(&mut self) {
        self.take_checkpoint().await;
        if let State::Live(live) = &mut self.state {
            live.release();
        }
    }

    pub async fn take_checkpoint(&mut self) {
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
    pub async fn pause(&mut self, unread: &Mutex<Transcript>) {
        self.run_unasked(Call::new(Task::Pause, Bytes::new(), self.limits), unread).await;
    }

    /// Asks the worker for its working folder and variables.
    pub async fn contents(&mut self, unread: &Mutex<Transcript>) -> Option<Contents> {
        let cell = Task::Cell { packages: Vec::new() };
        let call = Call::internal(cell, state_note::reporting_cell(), self.limits, INTERNAL_TIMEOUT);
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
    pub async fn fork(&mut self, unread: &Mutex<Transcript>) -> anyhow::Result<(Self, Vec<Note>)> {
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
    pub async fn watch(&mut self, unread: &Mutex<Transcript>) -> Trouble {
        match &mut self.state {
            State::Unstarted => std::future::pending().await,
            State::Live(live) => live.watch(unread, self.limits).await,
        }
    }

    /// Replaces the worker or the checkpoint.
    pub async fn mend(&mut self, trouble: Trouble, unread: &Mutex<Transcript>) {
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
                if !live.has_background_code() {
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
                    call.transcript.lock().note(Note::LostInCall { subject: THIS_CALL, recovery });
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
        let may_use_template = matches!(self.state, State::Unstarted) || self.import_history.is_some();
        let code = call.first_code().filter(|_| may_use_template);
        let leading_imports = code.map_or_else(LeadingImports::default, |code| templates.read_leading_imports(code));
        let mut import_history = self.import_history.take();
        if let (State::Live(live), Some(import_history)) = (&mut self.state, &import_history)
            && let Some(worker) = import_history.worker_further_on(templates, &leading_imports).await
        {
            live.replace_worker(worker.with_mounts(self.mounts.clone()));
        }
        loop {
            match &mut self.state {
                State::Unstarted => match templates.worker_for(&leading_imports.modules).await {
                    Ok(worker) => {
                        let live = Live::new(worker.with_mounts(self.mounts.clone()));
                        (self.state, import_history) = (State::Live(live.into()), Some(ImportHistory::default()))
                    }
                    Err(error) => return Ok(Outcome::failed(Fault::Other, format!("Cannot start Python: {error:#}."))),
                },
                State::Live(live) => {
                    let ending = live.run(call, takes_checkpoints, limits).await?;
                    if ending == Ending::Returned && !live.has_background_code() {
                        self.import_history =
                            import_history.and_then(|import_history| import_history.after(call, leading_imports));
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
        self.import_history = None;
        let (loss, mut recovery, copy) = live.roll_back(loss, &self.pool.copier).await;
        if let Some(copy) = copy {
            self.state = State::Live(copy.into());
        }
        if let (Recovery::Lost, Some(saver)) = (&recovery, &self.saver) {
            recovery = saver.fall_back().await.map_or(Recovery::Lost, Recovery::ToSave);
        }
        let state = if let Recovery::Lost = recovery { "lost" } else { "restored" };
        METRICS.losses.get_or_create(&[("state", state)]).inc();
        (loss, recovery)
    }

    /// Returns the note for the next reply.
    async fn recover_between_calls(&mut self, loss: Loss) -> Note {
        let had_background_code = self.has_background_code();
        let (loss, recovery) = self.recover(loss).await;
        Note::LostBetweenCalls { cause: loss.describe(self.limits), had_background_code, recovery }
    }

    /// If the reply to `call` will be cut, has the worker keep all the output in a file, and names that.
    async fn keep_long_output(&mut self, call: &Call) {
        let Some(full_output) = call.transcript.lock().take_full_output() else { return };
        let Some(text) = full_output.text_if_over(self.limits.max_output) else { return };
        let keeping = Call::internal(Task::KeepOutput, text, self.limits, INTERNAL_TIMEOUT);
        let outcome = self.perform(&keeping).await;

        let (kept, mut transcript) = (keeping.transcript.into_inner(), call.transcript.lock());
        transcript.note(match (outcome, kept.payload) {
            (Outcome::Returned, Some((path, _))) => full_output.note_on_file(&String::from_utf8_lossy(&path)),
            (Outcome::Raised { message, .. } | Outcome::Failed { message, .. }, _) => {
                Note::OutputNotKept { error: Some(message) }
            }
            _ => Note::OutputNotKept { error: None },
        });
        kept.notes.into_iter().for_each(|note| transcript.note(note));
    }
}
