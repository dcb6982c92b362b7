//! The life of one [child](super::children), from its start to its exit status.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::children::{Children, Parent};
use super::household::Place;
use super::{Installer, Worker};
use crate::broker::Access;
use crate::os::Usage;
use crate::process::{Broken, Death};
use crate::wire::{EXIT_OUT_OF_MEMORY, Ending, LARGEST_OUTPUT, Order, Report, Role, Stream, Task};

const WATCH_INTERVAL: Duration = Duration::from_millis(50);
const OUT_OF_MEMORY: &str = "was killed, as it and its session together ran out of memory (--max-memory)";

pub struct Child {
    pub place: Place,
    pub parent: Parent,
    pub interrupt: Arc<Notify>,
}

/// What has been charged to the household for one child.
#[derive(Default)]
struct Charged {
    cpu: Duration,
    time_installing: Duration,
    /// What it had when it began, which it shares with its template.
    first_resident_bytes: Option<u64>,
}

impl Child {
    /// Returns its status, as [`Order::ChildEnded`] has it. The future is boxed since a child has children in turn.
    pub fn run(
        self,
        installer: Arc<Installer>,
        access: Access,
        depth: usize,
        program: Bytes,
    ) -> BoxFuture<'static, i32> {
        let run = async move {
            let mut worker = match installer.worker(Role::Child).await {
                Ok(worker) => worker,
                Err(error) => return self.explain(format!("could not be started: {error:#}"), libc::SIGKILL),
            };
            worker.access = access;
            worker.children = Children::new(self.place.household.clone(), depth);
            worker.parent = Some(self.parent.clone());
            worker.process.begin_work();
            worker.process.send(&Order::Task(Task::Program), program);
            match self.attend(&mut worker).await {
                Some(status) => status,
                None => self.status_of(worker.process.end().await),
            }
        };
        run.boxed()
    }

    /// None if the process has gone without a word.
    async fn attend(&self, worker: &mut Worker) -> Option<i32> {
        let (mut may_run, mut charged) = (self.place.household.may_run.subscribe(), Charged::default());
        may_run.mark_changed();
        let mut next_watch = Instant::now();
        loop {
            let is_running = *may_run.borrow();
            tokio::select! {
                biased;
                _ = may_run.changed() => match *may_run.borrow() {
                    true => worker.process.thaw(),
                    false => worker.process.freeze(),
                },
                () = self.interrupt.notified(), if is_running => worker.process.interrupt(),
                () = sleep_until(next_watch), if is_running => {
                    next_watch = Instant::now() + WATCH_INTERVAL;
                    if !self.charge(worker, &mut charged) {
                        return Some(self.explain(OUT_OF_MEMORY, libc::SIGKILL));
                    }
                }
                report = worker.next() => match report {
                    Ok((Report::Done { ending, .. }, _)) => {
                        self.charge(worker, &mut charged);
                        return Some(if let Ending::Exited { status } = ending { status } else { 1 });
                    }
                    Ok((Report::Fatal { out_of_memory: true, .. }, _)) => return Some(self.explain(OUT_OF_MEMORY, libc::SIGKILL)),
                    Ok((Report::Fatal { message, .. }, _)) => {
                        return Some(self.explain(format!("crashed ({message:.300})"), libc::SIGABRT));
                    }
                    Ok((report, blob)) => self.pass_on(report, blob).await,
                    Err(Broken::Closed) => return None,
                    Err(Broken::Malformed(fault)) => return Some(self.explain(format!("broke the protocol ({fault})"), libc::SIGKILL)),
                },
            }
        }
    }

    /// False if it must be killed for its memory.
    fn charge(&self, worker: &Worker, charged: &mut Charged) -> bool {
        let Usage { cpu, resident_bytes, .. } = worker.process.usage().unwrap_or_default();
        let time_installing = worker.own_time_installing();
        {
            let mut accounts = self.place.household.accounts.lock();
            accounts.cpu += cpu.saturating_sub(std::mem::replace(&mut charged.cpu, cpu));
            accounts.time_installing +=
                time_installing.saturating_sub(std::mem::replace(&mut charged.time_installing, time_installing));
        }
        self.place.may_hold(resident_bytes.saturating_sub(*charged.first_resident_bytes.get_or_insert(resident_bytes)))
    }

    /// What comes faster than the session takes it is dropped: a reply holds little of it anyway.
    async fn pass_on(&self, report: Report, blob: Bytes) {
        let is_for_reply = match report {
            Report::Note { .. } | Report::Picture => true,
            Report::Output { stream: Stream::Stdout | Stream::Stderr } => blob.len() <= LARGEST_OUTPUT,
            _ => false,
        };
        if is_for_reply {
            let _ = self.parent.reports.send_timeout((report, blob), WATCH_INTERVAL).await;
        }
    }

    fn status_of(&self, death: Death) -> i32 {
        match death {
            Death::Exited(EXIT_OUT_OF_MEMORY) => self.explain(OUT_OF_MEMORY, libc::SIGKILL),
            Death::Exited(status) => status,
            Death::Signalled(signal) => -signal,
            Death::Condemned => self.explain(death, libc::SIGKILL),
        }
    }

    /// Has the reply say why the child ended, and returns the status for `signal`.
    fn explain(&self, what: impl std::fmt::Display, signal: i32) -> i32 {
        let _ = self.parent.reports.try_send((Report::Note { text: format!("A child process {what}.") }, Bytes::new()));
        -signal
    }
}
