//! Watching a worker through one call: deadlines, and stopping in steps.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::call::{Audience, Call, Stop};
use crate::config::Limits;
use crate::pool::CodeWorker;
use crate::process::{Broken, Death};
use crate::wire::{self, Ending, Order, Report};

/// How long interrupted code has to stop before it is killed.
const GRACE: Duration = Duration::from_millis(700);
/// The same for code that is importing a package, which it finishes first: half an import cannot be made again.
const IMPORT_GRACE: Duration = Duration::from_secs(3);
/// The same where killing it would lose the session.
const MAX_IMPORT_GRACE: Duration = Duration::from_secs(60);
/// How long code left running by an earlier call may delay this one before it is interrupted.
const START_TIMEOUT: Duration = Duration::from_secs(2);
/// The same for a worker that should be idle, and can only be slow if the machine is overloaded.
const IDLE_START_TIMEOUT: Duration = Duration::from_secs(10);
/// Installing does not count against a call's time limit, up to this.
const MAX_INSTALL: Duration = Duration::from_secs(600);
pub const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// What a worker may hold beyond `--max-memory`: V8, compiled code, and pages shared with the template.
const RESIDENT_ALLOWANCE: u64 = 512 << 20;

/// Why a worker cannot go on.
#[derive(Debug, Clone, PartialEq)]
pub enum Loss {
    WouldNotStop,
    OutOfMemory,
    /// The socket closed. [`Loss::confirm`] finds out why.
    Vanished,
    Died(Death),
    Crashed(String),
    BadMessage(String),
}

impl Loss {
    /// The loss that a report or its absence amounts to, when it is none that was expected.
    pub fn from_unexpected(report: Result<(Report, Bytes), Broken>) -> Self {
        match report {
            Err(Broken::Closed) => Self::Vanished,
            Err(Broken::Malformed(error)) => Self::BadMessage(error.to_string()),
            Ok((Report::Fatal { out_of_memory: true, .. }, _)) => Self::OutOfMemory,
            Ok((Report::Fatal { message, .. }, _)) => Self::Crashed(message.chars().take(300).collect()),
            Ok(_) => Self::BadMessage("a message came out of turn".into()),
        }
    }

    /// Ends the worker.
    pub async fn confirm(self, worker: CodeWorker) -> Self {
        if self != Self::Vanished {
            return self;
        }
        match worker.process.end().await {
            Death::Exited(wire::EXIT_OUT_OF_MEMORY) => Self::OutOfMemory,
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
            Self::Vanished => "ended".into(),
            Self::Died(death) => death.to_string(),
            Self::Crashed(message) => format!("crashed ({message})"),
            Self::BadMessage(fault) => format!("broke the protocol ({fault}), and was killed"),
        }
    }
}

/// Its children may have what it leaves. If they take more, it is they that are killed.
pub fn over_memory(worker: &CodeWorker, limits: Limits) -> bool {
    let Some(usage) = worker.process.usage() else { return false };
    let left = (limits.max_memory + RESIDENT_ALLOWANCE).checked_sub(usage.resident_bytes);
    worker.limit_memory_of_children(left.unwrap_or(0).min(limits.max_memory));
    left.is_none()
}

/// How a session stands when a call begins.
pub struct CallContext {
    /// Whether an earlier call left threads or tasks running.
    pub has_background_code: bool,
    /// Whether killing the worker would lose this call and no more.
    pub can_undo: bool,
}

/// The time that a call spends waiting for packages, which does not count against its limit. If its code runs on
/// meanwhile, as it may after catching an interrupt or from another thread, that does count.
struct InstallCredit {
    /// When it last looked, how long the worker had waited for packages by then, and its processor time.
    last: (Instant, Duration, Option<Duration>),
    left: Duration,
}

impl InstallCredit {
    fn new(worker: &CodeWorker) -> Self {
        // Most calls end before the first look, and need not pay for reading the processor time.
        Self { last: (Instant::now(), worker.time_installing(), None), left: MAX_INSTALL }
    }

    /// What has accrued since the last time.
    fn take(&mut self, worker: &CodeWorker) -> Duration {
        let now = (Instant::now(), worker.time_installing(), worker.cpu());
        let (then, installing, cpu) = std::mem::replace(&mut self.last, now);
        let running = now.2.zip(cpu).map_or(Duration::ZERO, |(now, before)| now.saturating_sub(before));
        let credited = (now.1 - installing).min((now.0 - then).saturating_sub(running)).min(self.left);
        self.left -= credited;
        credited
    }
}

/// Runs `call` on `worker`. Returns how it ended, and whether it left code running.
pub async fn supervise(
    worker: &mut CodeWorker,
    call: &Call,
    context: CallContext,
    limits: Limits,
) -> Result<(Ending, bool), Loss> {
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
        let stopping = tokio::select! {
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
                        call.stop(Stop::Cancelled);
                    }
                    false
                }
                Ok((report, blob)) if call.transcript.lock().record(&report, &blob) => false,
                unexpected => return Err(Loss::from_unexpected(unexpected)),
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
            if over_memory(worker, limits) {
                return Err(Loss::OutOfMemory);
            }
        }
        if interrupted && is_importing {
            deadline = now.min(import_deadline) + GRACE;
        }
        if stopping || now >= deadline {
            if interrupted {
                return Err(Loss::WouldNotStop);
            }
            if started {
                call.stop(Stop::Timeout);
            }
            worker.process.interrupt();
            worker.kill_recent_children();
            (interrupted, deadline, import_deadline) = (true, now + GRACE, now + import_grace);
        }
    }
}
