//! What an interpreter does when its worker is lost or a call is abandoned: it takes back the changes to files, and
//! goes back to its checkpoint (its state after an earlier call), or else to the session's save in the store.

use parking_lot::Mutex;

use super::{Interpreter, InterpreterState};
use crate::broker::undo::rollback::FileRollback;
use crate::metrics::METRICS;
use crate::process::ProcessExit;
use crate::session::exec::call::Call;
use crate::session::exec::explain;
use crate::session::exec::interpreter_process::{FailureBetweenCalls, InterpreterProcess};
use crate::session::exec::supervision::WorkerLoss;
use crate::session::output::note::{Note, Recovery, THIS_CALL};
use crate::session::output::transcript::{Outcome, Transcript};
use crate::wire::Task;

impl Interpreter {
    /// Runs `call`, and rolls back if the worker is lost.
    pub(super) async fn run_with_recovery(&mut self, call: &Call) -> Outcome {
        let mut attempt = self.try_run(call).await;
        if let Err(loss) = &attempt
            && !call.has_started()
        {
            // The worker never began this call, so another can run it.
            let note = self.recover_between_calls(loss.clone()).await;
            call.transcript.lock().note(note);
            attempt = self.try_run(call).await;
        }
        match attempt {
            Ok(outcome) => outcome,
            Err(loss) => {
                let (loss, recovery, files) = self.recover(loss, Some(call)).await;
                match call.has_state_to_keep() {
                    true => call.transcript.lock().note(Note::LostInCall { subject: THIS_CALL, recovery, files }),
                    false if files.changes.is_empty() => {}
                    false => call.transcript.lock().note(Note::FilesRolledBack(files)),
                }
                explain::lost_call(call, &loss, self.limits)
            }
        }
    }

    /// Waits between calls for the worker or the checkpoint to fail. Safe to cancel. Pass the result to
    /// [`Self::recover_from`].
    pub async fn watch(&mut self, unread: &Mutex<Transcript>) -> FailureBetweenCalls {
        match &mut self.state {
            InterpreterState::Unstarted => std::future::pending().await,
            InterpreterState::Started(process) => process.watch(unread, self.limits).await,
        }
    }

    /// Replaces the worker or the checkpoint, whichever has failed.
    pub async fn recover_from(&mut self, failure: FailureBetweenCalls, unread: &Mutex<Transcript>) {
        match (failure, &mut self.state) {
            (_, InterpreterState::Unstarted) => {}
            (FailureBetweenCalls::WorkerLost(loss), InterpreterState::Started(_)) => {
                let note = self.recover_between_calls(loss).await;
                unread.lock().note(note);
                self.checkpoint_and_continue().await;
            }
            (FailureBetweenCalls::CheckpointDied, InterpreterState::Started(process)) => {
                process.forget_checkpoint();
                // A worker whose background code is running cannot be forked before its next call has ended.
                if !process.has_background_code() {
                    self.checkpoint_and_continue().await;
                }
            }
        }
    }

    /// Takes back the changes to files of a call that was abandoned, if there is one.
    pub async fn roll_back_abandoned_call(&mut self) -> Option<FileRollback> {
        // A closed recorder is that of a worker whose rollback was abandoned in turn.
        if !self.process().is_some_and(InterpreterProcess::is_in_call) && !self.recorder.is_closed() {
            return None;
        }
        self.recorder.close();
        self.freeze();
        Some(self.recorder.roll_back().await)
    }

    /// Ends the worker, takes back its changes to files since the checkpoint, and goes back to the checkpoint or the
    /// save. `call` is the call that was running. Also returns the real cause of `loss`.
    async fn recover(&mut self, loss: WorkerLoss, call: Option<&Call>) -> (WorkerLoss, Recovery, FileRollback) {
        let InterpreterState::Started(process) = std::mem::replace(&mut self.state, InterpreterState::Unstarted) else {
            return (loss, Recovery::Complete, FileRollback::default());
        };
        self.import_history = None;
        self.recorder.close();
        let (loss, rollback_point) = process.end_after(loss).await;
        // A script that calls `os._exit` has ended as it meant to, so its files stay.
        if let (Some(call @ Call { task: Task::Script { .. }, .. }), WorkerLoss::Died(ProcessExit::Exited(status))) =
            (call, &loss)
        {
            let report = self.recorder.end_step(*status != 0).await;
            call.transcript.lock().note_changes(report);
        }
        let files = self.recorder.roll_back().await;
        let (mut recovery, copy) = rollback_point.restore(&self.pool.copier, &files.restored).await;
        copy.into_iter().for_each(|copy| self.set_process(copy));
        if let (Recovery::Lost, Some(saver)) = (&recovery, &self.saver) {
            recovery = saver.fall_back().await.map_or(Recovery::Lost, Recovery::ToSave);
        }
        let state = if let Recovery::Lost = recovery { "lost" } else { "restored" };
        METRICS.losses.get_or_create(&[("state", state)]).inc();
        (loss, recovery, files)
    }

    /// Recovers from the loss of a worker that was in no call. Returns the note for the next reply.
    async fn recover_between_calls(&mut self, loss: WorkerLoss) -> Note {
        let had_background_code = self.has_background_code();
        let (loss, recovery, files) = self.recover(loss, None).await;
        Note::LostBetweenCalls { cause: loss.describe(self.limits), had_background_code, recovery, files }
    }
}
