//! Runs one child process of a session from its start to its exit status, and charges what the child uses to the
//! session's limits. A child is a guest of its own. `packages/installer.rs` calls [`run`].

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::code_runner::{CodeRunner, CodeWorker};
use super::serving::{RequestHandler, Worker};
use crate::broker::{Access, Refusal, Work};
use crate::os::ProcessUsage;
use crate::pool::subprocess::budget::SubprocessSlot;
use crate::pool::subprocess::table::{ParentLink, Subprocess, Subprocesses};
use crate::process::{LinkError, ProcessExit};
use crate::wire::{EXIT_OUT_OF_MEMORY, MAX_OUTPUT_BYTES, Order, Report, Request, Stream, Task, TaskEnding};

/// How often a running child's processor time and memory are measured.
const MEASURE_INTERVAL: Duration = Duration::from_millis(50);
const OUT_OF_MEMORY: &str = "was killed, as it and its session together ran out of memory (--max-memory)";

/// The role of a child process, which can also make requests of its parent.
struct ChildRole {
    runner: CodeRunner,
    parent: ParentLink,
}

impl RequestHandler for ChildRole {
    fn start(&mut self, request: Request, blob: Bytes, access: &mut Access) -> Result<Work, Refusal> {
        match request {
            Request::AskParent { message } => self.parent.ask(message, blob),
            _ => self.runner.start(request, blob, access),
        }
    }

    fn subprocesses(&mut self) -> Option<&mut Subprocesses> {
        self.runner.subprocesses()
    }
}

/// Watches one running child process.
struct ChildMonitor {
    slot: SubprocessSlot,
    parent: ParentLink,
    interrupt: Arc<Notify>,
}

/// What has been charged to the session's budget for one child so far.
#[derive(Default)]
struct ChargedUsage {
    cpu: Duration,
    time_installing: Duration,
    /// The child's memory when it began. It shares that with the template it was forked from, so that is not charged.
    initial_resident_bytes: Option<u64>,
}

/// Runs `subprocess` in `worker`, which has run no user's code. Returns the exit status, as [`Order::ChildEnded`] has
/// it.
pub async fn run(subprocess: Subprocess, worker: anyhow::Result<CodeWorker>) -> i32 {
    let Subprocess { slot, parent, interrupt, access, depth, program } = subprocess;
    let monitor = ChildMonitor { slot, parent, interrupt };
    let mut worker = match worker {
        Ok(worker) => worker.map_role(|runner| ChildRole { runner, parent: monitor.parent.clone() }),
        Err(error) => return monitor.report_end(format!("could not be started: {error:#}"), libc::SIGKILL),
    };
    worker.access = access;
    worker.role.runner.subprocesses = Subprocesses::new(monitor.slot.budget.clone(), depth);
    worker.process.begin_work();
    worker.process.send(&Order::Task(Task::Program), program);
    match monitor.watch(&mut worker).await {
        Some(status) => status,
        None => monitor.status_of(worker.process.end().await),
    }
}

impl ChildMonitor {
    /// Serves the child until it ends, and returns its exit status. Returns `None` if the process closed its socket
    /// without reporting an end.
    async fn watch(&self, worker: &mut Worker<ChildRole>) -> Option<i32> {
        let (mut may_run, mut charged) = (self.slot.budget.may_run.subscribe(), ChargedUsage::default());
        may_run.mark_changed();
        let mut next_measurement = Instant::now();
        loop {
            let is_running = *may_run.borrow();
            tokio::select! {
                biased;
                _ = may_run.changed() => match *may_run.borrow() {
                    true => worker.process.thaw(),
                    false => worker.process.freeze(),
                },
                () = self.interrupt.notified(), if is_running => worker.process.interrupt(),
                () = sleep_until(next_measurement), if is_running => {
                    next_measurement = Instant::now() + MEASURE_INTERVAL;
                    if !self.charge(worker, &mut charged) {
                        return Some(self.report_end(OUT_OF_MEMORY, libc::SIGKILL));
                    }
                }
                report = worker.next() => match report {
                    Ok((Report::Done { ending, .. }, _)) => {
                        self.charge(worker, &mut charged);
                        return Some(if let TaskEnding::Exited { status } = ending { status } else { 1 });
                    }
                    Ok((Report::Fatal { out_of_memory: true, .. }, _)) => {
                        return Some(self.report_end(OUT_OF_MEMORY, libc::SIGKILL));
                    }
                    Ok((Report::Fatal { message, .. }, _)) => {
                        return Some(self.report_end(format!("crashed ({message:.300})"), libc::SIGABRT));
                    }
                    Ok((report, blob)) => self.forward_to_reply(report, blob).await,
                    Err(LinkError::Closed) => return None,
                    Err(LinkError::ProtocolViolation(error)) => {
                        return Some(self.report_end(format!("broke the protocol ({error})"), libc::SIGKILL));
                    }
                },
            }
        }
    }

    /// Adds what the child has used since the last charge to the budget. Returns false if the child must be killed for
    /// its memory.
    fn charge(&self, worker: &Worker<ChildRole>, charged: &mut ChargedUsage) -> bool {
        let ProcessUsage { cpu, resident_bytes, .. } = worker.process.usage().unwrap_or_default();
        let time_installing = worker.own_time_installing();
        {
            let mut usage = self.slot.budget.usage.lock();
            usage.cpu += cpu.saturating_sub(std::mem::replace(&mut charged.cpu, cpu));
            usage.time_installing +=
                time_installing.saturating_sub(std::mem::replace(&mut charged.time_installing, time_installing));
        }
        let initial_bytes = *charged.initial_resident_bytes.get_or_insert(resident_bytes);
        self.slot.record_memory(resident_bytes.saturating_sub(initial_bytes))
    }

    /// Forwards a note, a picture or output to the session's reply. A report that comes faster than the session takes
    /// it is dropped: a reply holds little of such output anyway.
    async fn forward_to_reply(&self, report: Report, blob: Bytes) {
        let is_for_reply = match report {
            Report::Note { .. } | Report::Picture => true,
            Report::Output { stream: Stream::Stdout | Stream::Stderr } => blob.len() <= MAX_OUTPUT_BYTES,
            _ => false,
        };
        if is_for_reply {
            let _ = self.parent.reports.send_timeout((report, blob), MEASURE_INTERVAL).await;
        }
    }

    fn status_of(&self, death: ProcessExit) -> i32 {
        match death {
            ProcessExit::Exited(EXIT_OUT_OF_MEMORY) => self.report_end(OUT_OF_MEMORY, libc::SIGKILL),
            ProcessExit::Exited(status) => status,
            ProcessExit::Signalled(signal) => -signal,
            ProcessExit::OomKilled => self.report_end(death, libc::SIGKILL),
        }
    }

    /// Adds a note to the session's reply on why the child ended, and returns the exit status for `signal`.
    fn report_end(&self, what: impl std::fmt::Display, signal: i32) -> i32 {
        let _ = self.parent.reports.try_send((Report::Note { text: format!("A child process {what}.") }, Bytes::new()));
        -signal
    }
}
