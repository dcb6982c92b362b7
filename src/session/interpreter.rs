//! A session's state: a worker, and a frozen fork of it to go back to.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::archive::LARGEST_ARCHIVE;
use super::supervision::{Footing, Loss, WATCH_INTERVAL, over_memory, supervise};
use super::{Call, Outcome, Sandbox, Stop, Transcript};
use crate::broker::Worker;
use crate::metrics::METRICS;
use crate::wire::{Ending, Order, Task};

/// The processor time that threads and tasks may use between two calls, unless `--timeout` is less.
const LEFTOVER_BUDGET: Duration = Duration::from_secs(5);
/// How long a worker with nothing to do is left running, to rehearse and to spare a quick next call the waking.
const LINGER: Duration = Duration::from_millis(200);
/// How long a worker may take to write the file of a long output.
const KEEPING_PATIENCE: Duration = Duration::from_secs(5);

pub struct Interpreter {
    sandbox: Arc<Sandbox>,
    worker: Option<Worker>,
    checkpoint: Option<Worker>,
    /// Calls whose effects are in the worker but not in the checkpoint, or with none, in a clean interpreter.
    unsaved_calls: u32,
    /// Whether the last call left threads or tasks behind.
    busy: bool,
    /// While those are running: the worker's processor time and the clock when they were let go.
    running_since: Option<(Duration, Instant)>,
    freeze_at: Option<Instant>,
}

fn failed(name: &'static str, message: String) -> Outcome {
    Outcome::Failed { name, message }
}

impl Interpreter {
    pub fn new(sandbox: Arc<Sandbox>) -> Self {
        Self {
            sandbox,
            worker: None,
            checkpoint: None,
            unsaved_calls: 0,
            busy: false,
            running_since: None,
            freeze_at: None,
        }
    }

    /// Runs `call` to its end, whatever happens to the worker. Follow it with [`Self::settle`].
    pub async fn run(&mut self, call: &Call) {
        let _busy = self.sandbox.broker.templates.call_in_progress();
        (self.running_since, self.freeze_at) = (None, None);
        let outcome = self.perform(call).await;
        self.keep_long_output(call).await;
        call.finish(outcome);
    }

    async fn perform(&mut self, call: &Call) -> Outcome {
        let sandbox = self.sandbox.clone();
        let mut may_try_again = true;
        loop {
            let footing = Footing { has_leftovers: self.busy, can_undo: self.can_undo() };
            let worker = match self.worker(call).await {
                Ok(worker) => worker,
                Err(error) => return failed("RuntimeError", format!("Cannot start Python: {error:#}.")),
            };
            let loss = match supervise(worker, call, footing, &sandbox.options).await {
                Ok((Ending::OutOfMemory, _)) if self.can_undo() => Loss::OutOfMemory,
                Ok((ending, busy)) => {
                    self.busy = busy;
                    if !matches!(call.task, Task::KeepOutput) {
                        self.unsaved_calls += 1;
                    }
                    return self.outcome(call, ending);
                }
                Err(loss) => loss,
            };
            if call.started.get().is_some() || !may_try_again {
                return self.fail(call, loss).await;
            }
            // The worker never began this call, so another can run it.
            may_try_again = false;
            let note = self.lose_between_calls(loss).await;
            call.transcript.lock().note(note);
        }
    }

    /// If the reply to `call` will be cut, has the worker keep all the output in a file, and names that.
    async fn keep_long_output(&mut self, call: &Call) {
        let Some(archive) = call.transcript.lock().take_archive() else { return };
        let Some(text) = archive.text_if_over(self.sandbox.options.max_output) else { return };
        let mut keeping = Call::new(Task::KeepOutput, text, &self.sandbox.options);
        keeping.timeout = KEEPING_PATIENCE;
        let outcome = self.perform(&keeping).await;

        let (kept, mut transcript) = (keeping.transcript.into_inner(), call.transcript.lock());
        let part = match archive.is_truncated {
            true => format!("The first {} MiB of the output are", LARGEST_ARCHIVE >> 20),
            false => "The whole output is".into(),
        };
        transcript.note(match (outcome, kept.payload) {
            (Outcome::Returned, Some((path, _))) => format!("{part} in {:.200}", String::from_utf8_lossy(&path)),
            (Outcome::Raised { message, .. } | Outcome::Failed { message, .. }, _) => {
                format!("The output that was cut could not be kept in a file: {message:.300}")
            }
            _ => "The output that was cut could not be kept in a file.".into(),
        });
        kept.notes.into_iter().for_each(|note| transcript.note(note));
    }

    fn can_undo(&self) -> bool {
        self.unsaved_calls == 0 && self.sandbox.options.checkpoints()
    }

    async fn worker(&mut self, call: &Call) -> anyhow::Result<&mut Worker> {
        if !self.restore().await {
            call.transcript
                .lock()
                .note("The session's checkpoint is gone too, so its state is lost: it starts afresh.");
        }
        let worker = match self.worker.take() {
            Some(worker) => worker,
            None => self.sandbox.broker.worker_for(call.opening_code()).await?,
        };
        Ok(self.worker.insert(worker))
    }

    /// If the worker is gone, replaces it with a fork of the checkpoint. False if that fails.
    async fn restore(&mut self) -> bool {
        let (None, Some(checkpoint)) = (&self.worker, &mut self.checkpoint) else { return true };
        self.worker = checkpoint.fork().await.inspect_err(|error| tracing::warn!("a rollback failed: {error:#}")).ok();
        checkpoint.process.freeze();
        if self.worker.is_none() {
            self.checkpoint = None;
        }
        self.worker.is_some()
    }

    fn outcome(&self, call: &Call, ending: Ending) -> Outcome {
        match (call.stop_reason(), ending) {
            (Some(stop), _) => {
                let (name, reason) = self.stop_reason(call, stop);
                failed(name, format!("{reason} The session keeps its state, with what this call did so far."))
            }
            (None, Ending::Returned) => Outcome::Returned,
            (None, Ending::Exited { status }) => Outcome::Exited(status),
            (None, Ending::Raised { name, message }) => Outcome::Raised { name, message },
            (None, Ending::Interrupted) => Outcome::Raised { name: "KeyboardInterrupt".into(), message: String::new() },
            (None, Ending::OutOfMemory) => {
                failed("MemoryError", format!("The interpreter {}.", Loss::OutOfMemory.describe(&self.sandbox.options)))
            }
        }
    }

    fn stop_reason(&self, call: &Call, stop: Stop) -> (&'static str, String) {
        match stop {
            Stop::Timeout => ("TimeoutError", format!("Timed out after {} ms.", call.timeout.as_millis())),
            Stop::Cancelled => ("KeyboardInterrupt", "Cancelled.".into()),
            Stop::Interrupted => ("KeyboardInterrupt", "Interrupted.".into()),
        }
    }

    async fn fail(&mut self, call: &Call, loss: Loss) -> Outcome {
        let (loss, state) = self.lose(loss).await;
        let cause = format!("The interpreter {}.", loss.describe(&self.sandbox.options));
        if !matches!(call.task, Task::Script { .. } | Task::RichCell) {
            let undone = state.unwrap_or_else(|| {
                "This call was undone: variables, imports, open files and the working folder are as they were before it."
                    .into()
            });
            call.transcript.lock().note(format!("{undone} Writes to mounts and requests already sent are not undone."));
        }
        match (call.stop_reason(), loss) {
            (_, Loss::Died(crate::process::Death::Exited(status))) if call.echo.is_some() => Outcome::Exited(status),
            (_, Loss::OutOfMemory) => failed("MemoryError", cause),
            (Some(stop), _) => {
                let (name, reason) = self.stop_reason(call, stop);
                failed(name, format!("{reason} {cause}"))
            }
            (None, _) => failed("RuntimeError", cause),
        }
    }

    async fn lose_between_calls(&mut self, loss: Loss) -> String {
        let culprit = if self.busy { "While running code left by an earlier call" } else { "Between calls" };
        let (loss, state) = self.lose(loss).await;
        let state =
            state.unwrap_or_else(|| "The session was restored to its state at the end of its last call.".into());
        format!("{culprit}, the interpreter {}. {state}", loss.describe(&self.sandbox.options))
    }

    /// Ends the worker and goes back to the checkpoint. Says what is lost if that is more than the current call.
    async fn lose(&mut self, loss: Loss) -> (Loss, Option<String>) {
        let loss = match self.worker.take() {
            Some(worker) => loss.confirm(worker).await,
            None => loss,
        };
        // What the checkpoint had left running stays paused, as it may be what failed.
        (self.busy, self.running_since) = (false, None);
        let restored = self.restore().await;
        let unsaved = std::mem::take(&mut self.unsaved_calls);
        let is_lost = self.checkpoint.is_none() && (unsaved > 0 || !restored);
        METRICS.losses.get_or_create(&[("state", if is_lost { "lost" } else { "restored" })]).inc();
        let state = if is_lost {
            Some("The session's state is lost, as there is no checkpoint: it starts afresh.".into())
        } else {
            (unsaved > 0).then(|| {
                format!(
                    "The session went back to an older checkpoint, which lacks its last {unsaved} finished call(s)."
                )
            })
        };
        (loss, state)
    }

    /// After a reply: takes the checkpoint, and lets the worker run on only if it has a reason to.
    pub async fn settle(&mut self) {
        let Some(worker) = &mut self.worker else { return };
        if self.sandbox.options.checkpoints() && (self.unsaved_calls > 0 || self.checkpoint.is_none()) {
            match worker.fork().await {
                Ok(mut copy) => {
                    copy.process.freeze();
                    (self.checkpoint, self.unsaved_calls) = (Some(copy), 0);
                }
                Err(error) => tracing::warn!("a checkpoint failed: {error:#}"),
            }
        }
        if self.busy {
            self.running_since = Some((worker.process.usage().unwrap_or_default().cpu, Instant::now()));
            worker.process.send(&Order::Resume, Bytes::new());
        } else {
            self.freeze_at = Some(Instant::now() + LINGER);
        }
    }

    /// After [`Self::settle`], if no call is waiting: spares the next one the cost of the checkpoint.
    pub fn rehearse(&mut self) {
        if let (Some(worker), Some(_), Some(_)) = (&mut self.worker, &self.checkpoint, self.freeze_at) {
            worker.process.send(&Order::Task(Task::Rehearsal), Bytes::new());
        }
    }

    /// Copies the state. Follow it with [`Self::settle`], on both.
    pub async fn fork(&mut self, unread: &Mutex<Transcript>) -> anyhow::Result<Self> {
        ensure!(
            self.sandbox.options.forks(),
            "sessions cannot be forked under --no-fork, or on systems other than Linux"
        );
        let pause = Call::new(Task::Pause, Bytes::new(), &self.sandbox.options);
        *pause.transcript.lock() = unread.lock().take();
        self.run(&pause).await;
        *unread.lock() = Transcript { outcome: None, ..pause.transcript.into_inner() };
        let worker = self.worker.as_mut().context("cannot start Python")?.fork().await.context("cannot fork")?;
        Ok(Self { worker: Some(worker), unsaved_calls: 1, busy: self.busy, ..Self::new(self.sandbox.clone()) })
    }

    /// Between calls: waits for something to need attention. Safe to cancel. Pass the result to [`Self::mend`].
    pub async fn watch(&mut self, unread: &Mutex<Transcript>) -> Option<Loss> {
        let Some(worker) = &mut self.worker else { return std::future::pending().await };
        let options = &self.sandbox.options;
        let budget = LEFTOVER_BUDGET.min(options.timeout);
        let mut next_watch = Instant::now() + WATCH_INTERVAL;
        loop {
            tokio::select! {
                report = worker.next() => match report {
                    Ok((report, blob)) if unread.lock().record(&report, &blob) => {}
                    unexpected => return Some(Loss::from_unexpected(unexpected)),
                },
                Some(_) = async { Some(self.checkpoint.as_mut()?.process.next().await) } => return None,
                () = sleep_until(next_watch), if self.running_since.is_some() => {}
                () = sleep_until(self.freeze_at.unwrap_or(next_watch)), if self.freeze_at.is_some() => {
                    self.freeze_at = None;
                    worker.process.freeze();
                }
            }
            if let Some((cpu, since)) = self.running_since
                && Instant::now() >= next_watch
            {
                next_watch = Instant::now() + WATCH_INTERVAL;
                if over_memory(worker, options) {
                    return Some(Loss::OutOfMemory);
                }
                if worker.process.usage().map_or(since.elapsed(), |usage| usage.cpu.saturating_sub(cpu)) > budget {
                    worker.process.freeze();
                    self.running_since = None;
                    unread.lock().note(format!(
                        "Code left running used its {budget:?} of processor time between calls, and was paused until this one. \
                         Use `background` for long work."
                    ));
                }
            }
        }
    }

    /// Replaces the worker that was lost, or else the checkpoint.
    pub async fn mend(&mut self, loss: Option<Loss>, unread: &Mutex<Transcript>) {
        match loss {
            Some(loss) => {
                let note = self.lose_between_calls(loss).await;
                unread.lock().note(note);
            }
            None => {
                (self.checkpoint, self.unsaved_calls) = (None, 1);
                if self.busy {
                    return;
                }
            }
        }
        self.settle().await;
    }
}
