//! One guest process. Dropping it kills it.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use rustix::process::{Pid, Signal};

use super::group::{ProcessGroup, ProcessState, socket_pair};
use super::link::{Broken, Link};
use crate::os::{Usage, monitor};
use crate::wire::{self, Order, Report, Role};

/// Forking takes milliseconds. This allows for a machine that is badly overloaded.
const FORK_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after one of its sockets the other may close, when a process dies.
const DYING: Duration = Duration::from_millis(50);

pub struct Process {
    child: Child,
    link: Link,
}

struct Child {
    state: Arc<ProcessState>,
    group: Arc<ProcessGroup>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Death {
    Exited(i32),
    Signalled(i32),
    /// It was killed for `--max-total-memory`.
    OomKilled,
}

/// A failure that says nothing against the process which was to fork, and that may pass.
#[derive(Debug, thiserror::Error)]
#[error("the system has no room for another process; raise `ulimit -u` or `ulimit -n`, or close some sessions")]
pub struct ResourceShortage;

impl Process {
    /// Starts a new process, which waits for the order to boot.
    pub async fn spawn(group: &Arc<ProcessGroup>, entry: &str) -> anyhow::Result<Self> {
        let (state, socket) = group.spawn(entry).context("cannot start a process")?;
        let process = Self::new(group, state, Link::new(socket));
        if let (_, Some(gate)) = process.link.greeting().await.context("a new process ended at once")? {
            group.guard(gate).context(ResourceShortage)?;
        }
        Ok(process)
    }

    fn new(group: &Arc<ProcessGroup>, state: Arc<ProcessState>, link: Link) -> Self {
        Self { child: Child { state, group: group.clone() }, link }
    }

    /// Orders a copy of this process, which must have nothing to report meanwhile. It is left thawed.
    pub async fn fork(&mut self, role: Role) -> anyhow::Result<Self> {
        let (group, parent) = (self.child.group.clone(), self.child.state.pid().context("the process is gone")?);
        let (socket, theirs) = socket_pair().context(ResourceShortage)?;
        let link = Link::new(socket);
        let mut birth = PendingFork { group: group.clone(), parent, accounted_for: false };
        group.permit_fork(parent);
        self.give(&Order::Fork { role }, Bytes::new(), theirs);
        let greeting = tokio::select! {
            biased;
            greeting = link.greeting() => greeting,
            report = self.link.next() => bail!(report.map_or_else(|e| e.to_string(), |_| "it spoke out of turn".into())),
            () = tokio::time::sleep(FORK_TIMEOUT) => bail!("the process did not fork in time"),
        };
        let Ok((pid, _)) = greeting else {
            let has_ended = tokio::time::timeout(DYING, self.link.next()).await.is_ok();
            return Err(if has_ended { Broken::Closed.into() } else { ResourceShortage.into() });
        };
        let pid = pid.context("the kernel did not name the fork")?;
        let state = group.adopt(pid).context("the process posed as its own fork")?;
        birth.accounted_for = true;
        Ok(Self::new(&group, state, link))
    }

    /// Also thaws the process.
    pub fn send(&mut self, order: &Order, blob: Bytes) {
        self.post(order, blob);
        self.thaw();
    }

    /// Sends an order with a descriptor.
    pub fn give(&mut self, order: &Order, blob: Bytes, gift: OwnedFd) {
        self.link.send(order, blob, Some(gift));
        self.thaw();
    }

    /// The next report. Safe to cancel.
    pub async fn next(&mut self) -> Result<(Report, Bytes), Broken> {
        self.link.next().await
    }

    /// How many bytes of orders the process has yet to take.
    pub fn backlog(&self) -> usize {
        self.link.backlog()
    }

    /// Sends without thawing the process.
    pub fn post(&mut self, order: &Order, blob: Bytes) {
        self.link.send(order, blob, None);
    }

    pub fn interrupt(&mut self) {
        self.signal(wire::INTERRUPT);
        self.send(&Order::Nudge, Bytes::new());
    }

    /// Stops the process from using any processor time, whatever it does, until the next order.
    pub fn freeze(&mut self) {
        self.child.state.is_frozen.store(true, Relaxed);
        self.signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        if self.child.state.is_frozen.swap(false, Relaxed) {
            self.signal(Signal::CONT);
        }
    }

    fn signal(&self, signal: Signal) {
        self.child.state.signal(signal);
    }

    /// Says that what it takes from now on is for a session, and may be refused by killing it.
    pub fn begin_work(&self) {
        self.child.state.epoch.fetch_add(1, Relaxed);
        self.child.state.is_at_work.store(true, Relaxed);
    }

    pub fn end_work(&self) {
        self.child.state.is_at_work.store(false, Relaxed);
    }

    pub fn usage(&self) -> Option<Usage> {
        monitor::usage(self.child.state.pid()?)
    }

    /// Kills the process unless it is dead, and says how it ended.
    pub async fn end(self) -> Death {
        let (sender, status) = tokio::sync::oneshot::channel();
        self.child.group.reap(&self.child.state, |status| sender.send(status).unwrap_or(()));
        let status = status.await.ok().flatten();
        match status.and_then(|status| status.exit_status()) {
            None if self.child.state.is_oom_killed.load(Relaxed) => Death::OomKilled,
            Some(code) => Death::Exited(code),
            None => Death::Signalled(status.and_then(|status| status.terminating_signal()).unwrap_or(libc::SIGKILL)),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.group.reap(&self.state, drop);
    }
}

/// A fork that was ordered. However the order ends, it leaves no permit and no unknown process.
struct PendingFork {
    group: Arc<ProcessGroup>,
    parent: Pid,
    accounted_for: bool,
}

impl Drop for PendingFork {
    fn drop(&mut self) {
        self.group.withdraw_permit(self.parent);
        if let (false, Ok(runtime)) = (self.accounted_for, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.group.clone().hunt_strays(FORK_TIMEOUT));
        }
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::OomKilled => {
                write!(f, "was stopped, as all sessions together have taken the server's memory (--max-total-memory)")
            }
            Self::Signalled(libc::SIGKILL) => write!(f, "was killed from outside (SIGKILL)"),
            Self::Signalled(signal) => write!(f, "crashed (signal {signal})"),
        }
    }
}
