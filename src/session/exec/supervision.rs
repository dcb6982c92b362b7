//! Watches a worker (the server's handle on a guest process) through one call, for `interpreter_process.rs`.
//!
//! It records the guest's reports and enforces the limits on time and memory. A call is stopped in two steps: its code
//! is interrupted, and if the code goes on, the worker is given up as lost, which kills it.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::call::{Audience, Call, StopReason};
use crate::config::Limits;
use crate::pool::CodeWorker;
use crate::process::{LinkError, ProcessExit};
use crate::wire::{self, Order, Report, TaskEnding};

/// How long interrupted code has to stop before it is killed.
const INTERRUPT_GRACE: Duration = Duration::from_millis(700);
/// How long interrupted code has to finish importing a package, as half an import cannot be made again.
const IMPORT_GRACE: Duration = Duration::from_secs(3);
/// Replaces [`IMPORT_GRACE`] where killing the worker would lose the session's state.
const MAX_IMPORT_GRACE: Duration = Duration::from_secs(60);
/// How long background code (what an earlier call left running) may delay this call before it is interrupted.
const START_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a worker with no background code may take to begin a call. Only an overloaded machine makes it slow.
const IDLE_START_TIMEOUT: Duration = Duration::from_secs(10);
/// The most time spent installing packages that does not count against a call's time limit.
const MAX_INSTALL_CREDIT: Duration = Duration::from_secs(600);
/// How often a running worker's memory and processor time are checked.
pub const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// What a worker may hold beyond `--max-memory`: V8, compiled code, and pages shared with the template.
const RESIDENT_ALLOWANCE_BYTES: u64 = 512 << 20;

/// Why a worker cannot go on.
#[derive(Debug, Clone, PartialEq)]
pub enum WorkerLoss {
    WouldNotStop,
    OutOfMemory,
    /// The socket closed. [`WorkerLoss::end_worker_and_diagnose`] finds out why.
    SocketClosed,
    Died(ProcessExit),
    Crashed(String),
    BadMessage(String),
}

impl WorkerLoss {
    /// The loss that an unexpected report, or a failure to read a report, amounts to.
    pub fn from_unexpected(report: Result<(Report, Bytes), LinkError>) -> Self {
        match report {
            Err(LinkError::Closed) => Self::SocketClosed,
            Err(LinkError::ProtocolViolation(error)) => Self::BadMessage(error.to_string()),
            Ok((Report::Fatal { out_of_memory: true, .. }, _)) => Self::OutOfMemory,
            Ok((Report::Fatal { message, .. }, _)) => Self::Crashed(message.chars().take(300).collect()),
            Ok(_) => Self::BadMessage("a message came out of turn".into()),
        }
    }

    /// Ends the worker. If its socket had closed, returns the cause that the exit status shows.
    pub async fn end_worker_and_diagnose(self, worker: CodeWorker) -> Self {
        if self != Self::SocketClosed {
            return self;
        }
        match worker.process.end().await {
            ProcessExit::Exited(wire::EXIT_OUT_OF_MEMORY) => Self::OutOfMemory,
            death => Self::Died(death),
        }
    }

    /// Completes "The interpreter ...".
    pub fn describe(&self, limits: Limits) -> String {
        match self {
            Self::WouldNotStop => "did not stop when interrupted, and was killed".into(),
            Self::OutOfMemory => {
                format!("ran out of memory: the limit is {} MiB (--max-memory)", limits.max_memory >> 20)
            }
            Self::SocketClosed => "ended".into(),
            Self::Died(death) => death.to_string(),
            Self::Crashed(message) => format!("crashed ({message})"),
            Self::BadMessage(error) => format!("broke the protocol ({error}), and was killed"),
        }
    }
}

/// Returns whether the worker is over its memory limit. Also limits its child processes to the memory that remains: if
/// they take more, they are killed and the worker is not.
pub fn is_over_memory_limit(worker: &CodeWorker, limits: Limits) -> bool {
    let Some(usage) = worker.process.usage() else { return false };
    let left = (limits.max_memory + RESIDENT_ALLOWANCE_BYTES).checked_sub(usage.resident_bytes);
    worker.limit_memory_of_children(left.unwrap_or(0).min(limits.max_memory));
    left.is_none()
}

/// The session's condition when a call begins.
pub struct CallContext {
    /// Whether an earlier call left threads or tasks running.
    pub has_background_code: bool,
    /// Whether killing the worker would lose this call and no more.
    pub can_undo: bool,
}

/// The time that a call spends waiting for packages, which does not count against its limit. Time in which the call's
/// code runs meanwhile, as it may after catching an interrupt or from another thread, does count.
struct InstallCredit {
    /// When the credit was last taken, how long the worker had waited for packages by then, and its processor time.
    last: (Instant, Duration, Option<Duration>),
    /// How much more time may be credited to the call.
    left: Duration,
}

impl InstallCredit {
    fn new(worker: &CodeWorker) -> Self {
        // Most calls end before any credit is taken, and need not pay for reading the processor time.
        Self { last: (Instant::now(), worker.time_installing(), None), left: MAX_INSTALL_CREDIT }
    }

    /// Returns the credit that has accrued since it was last taken.
    fn take(&mut self, worker: &CodeWorker) -> Duration {
        let (now, installing, cpu) = (Instant::now(), worker.time_installing(), worker.cpu());
        let (then, installing_then, cpu_then) = std::mem::replace(&mut self.last, (now, installing, cpu));
        let running = cpu.zip(cpu_then).map_or(Duration::ZERO, |(cpu, cpu_then)| cpu.saturating_sub(cpu_then));
        let not_running = (now - then).saturating_sub(running);
        let credited = (installing - installing_then).min(not_running).min(self.left);
        self.left -= credited;
        credited
    }
}

/// Runs `call` on `worker`. Returns how the call ended, and whether it left background code.
pub async fn supervise(
    worker: &mut CodeWorker,
    call: &Call,
    context: CallContext,
    limits: Limits,
) -> Result<(TaskEnding, bool), WorkerLoss> {
    worker.begin_call(call.terminal.clone(), call.transfer_file.clone());
    worker.process.send(&Order::Task(call.task.clone()), call.input.clone());
    let mut deadline = Instant::now() + if context.has_background_code { START_TIMEOUT } else { IDLE_START_TIMEOUT };
    let mut next_watch = Instant::now() + WATCH_INTERVAL;
    let (mut started, mut interrupted) = (false, false);
    let import_grace = if context.can_undo { IMPORT_GRACE } else { MAX_IMPORT_GRACE };
    let (mut is_importing, mut import_deadline) = (false, deadline);
    worker.forget_installation();
    let mut install_credit = InstallCredit::new(worker);
    loop {
        let is_stop_asked = tokio::select! {
            report = worker.next() => match report {
                Ok((Report::Started, _)) if !started => {
                    (started, interrupted) = (true, false);
                    deadline = *call.started.get_or_init(Instant::now) + call.timeout;
                    false
                }
                Ok((Report::Done { ending, busy }, _)) if started => return Ok((ending, busy)),
                Ok((Report::Importing { active }, _)) => {
                    is_importing = active;
                    false
                }
                Ok((Report::Output { stream }, blob)) if let Audience::CommandLine(echo) = call.audience => {
                    if !echo(stream, &blob) {
                        call.stop(StopReason::Cancelled);
                    }
                    false
                }
                Ok((report, blob)) if call.transcript.lock().record(&report, &blob) => false,
                unexpected => return Err(WorkerLoss::from_unexpected(unexpected)),
            },
            () = call.stop_asked(), if started && !interrupted => true,
            () = sleep_until(deadline.min(next_watch)) => false,
        };
        let now = Instant::now();
        if started && !interrupted && now >= deadline.min(next_watch) {
            deadline += install_credit.take(worker);
        }
        if now >= next_watch {
            *call.activity.lock() = worker.activity();
            next_watch = now + WATCH_INTERVAL;
            if is_over_memory_limit(worker, limits) {
                return Err(WorkerLoss::OutOfMemory);
            }
        }
        if interrupted && is_importing {
            deadline = now.min(import_deadline) + INTERRUPT_GRACE;
        }
        if is_stop_asked || now >= deadline {
            if interrupted {
                return Err(WorkerLoss::WouldNotStop);
            }
            if started {
                call.stop(StopReason::Timeout);
            }
            worker.process.interrupt();
            worker.kill_recent_children();
            (interrupted, deadline, import_deadline) = (true, now + INTERRUPT_GRACE, now + import_grace);
        }
    }
}
