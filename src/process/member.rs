//! One guest process. Dropping it kills it.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process};

use super::family::{Family, socket_pair};
use super::link::{Broken, Link};
use crate::os::{Usage, monitor};
use crate::wire::{self, Order, Report, Role};

/// Forking takes milliseconds. This allows for a machine that is badly overloaded.
const FORK_PATIENCE: Duration = Duration::from_secs(10);

pub struct Process {
    child: Child,
    link: Link,
    frozen: bool,
}

struct Child {
    /// Taken once the process is reaped.
    pid: Option<Pid>,
    family: Arc<Family>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Death {
    Exited(i32),
    Signalled(i32),
}

impl Process {
    /// Starts a new process, which waits for the order to boot.
    pub async fn spawn(family: &Arc<Family>, entry: &str) -> anyhow::Result<Self> {
        let (pid, socket) = family.spawn(entry).context("cannot start a process")?;
        let process = Self::new(family, pid, Link::new(socket));
        if let (_, Some(gate)) = process.link.greeting().await.context("a new process ended at once")? {
            family.guard(gate);
        }
        Ok(process)
    }

    fn new(family: &Arc<Family>, pid: Pid, link: Link) -> Self {
        Self { child: Child { pid: Some(pid), family: family.clone() }, link, frozen: false }
    }

    /// Orders a copy of this process, which must have nothing to report meanwhile. It is left thawed.
    pub async fn fork(&mut self, role: Role) -> anyhow::Result<Self> {
        let (family, parent) = (self.child.family.clone(), self.child.pid.context("the process is gone")?);
        let (socket, theirs) = socket_pair()?;
        let link = Link::new(socket);
        let mut birth = Birth { family: family.clone(), parent, accounted_for: false };
        family.permit_fork(parent);
        self.give(&Order::Fork { role }, Bytes::new(), theirs);
        let greeting = tokio::select! {
            biased;
            greeting = link.greeting() => greeting.context("the system refused a fork")?,
            report = self.link.next() => bail!(report.map_or_else(|e| e.to_string(), |_| "it spoke out of turn".into())),
            () = tokio::time::sleep(FORK_PATIENCE) => bail!("the process did not fork in time"),
        };
        let pid = greeting.0.context("the kernel did not name the fork")?;
        ensure!(family.adopt(pid), "the process posed as its own fork");
        birth.accounted_for = true;
        Ok(Self::new(&family, pid, link))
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
        self.frozen = true;
        self.signal(Signal::STOP);
    }

    fn thaw(&mut self) {
        if std::mem::take(&mut self.frozen) {
            self.signal(Signal::CONT);
        }
    }

    fn signal(&self, signal: Signal) {
        if let Some(pid) = self.child.pid {
            let _ = kill_process(pid, signal);
        }
    }

    pub fn usage(&self) -> Option<Usage> {
        monitor::usage(self.child.pid?)
    }

    /// Kills the process unless it is dead, and says how it ended.
    pub async fn end(mut self) -> Death {
        let (pid, family) = (self.child.pid.take(), self.child.family.clone());
        let status = tokio::task::spawn_blocking(move || family.reap(pid?)).await.ok().flatten();
        match status.and_then(|status| status.exit_status()) {
            Some(code) => Death::Exited(code),
            None => Death::Signalled(status.and_then(|status| status.terminating_signal()).unwrap_or(libc::SIGKILL)),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let (Some(pid), Ok(runtime)) = (self.pid, tokio::runtime::Handle::try_current()) {
            let family = self.family.clone();
            runtime.spawn_blocking(move || family.reap(pid));
        }
    }
}

/// A fork that was ordered. However the order ends, it leaves no permit and no unknown process.
struct Birth {
    family: Arc<Family>,
    parent: Pid,
    accounted_for: bool,
}

impl Drop for Birth {
    fn drop(&mut self) {
        self.family.withdraw_permit(self.parent);
        if !self.accounted_for {
            self.family.clone().hunt_strays(FORK_PATIENCE);
        }
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Signalled(libc::SIGKILL) => write!(f, "was killed from outside (SIGKILL)"),
            Self::Signalled(signal) => write!(f, "crashed (signal {signal})"),
        }
    }
}
