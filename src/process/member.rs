//! One guest process. Dropping it kills it.

use std::fmt;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use rustix::process::{Pid, Signal};

use super::family::{Family, Standing, socket_pair};
use super::link::{Broken, Link};
use crate::os::{Usage, monitor};
use crate::wire::{self, Order, Report, Role};

/// Forking takes milliseconds. This allows for a machine that is badly overloaded.
const FORK_PATIENCE: Duration = Duration::from_secs(10);
/// How long after one of its sockets the other may close, when a process dies.
const DYING: Duration = Duration::from_millis(50);

pub struct Process {
    child: Child,
    link: Link,
}

struct Child {
    standing: Arc<Standing>,
    family: Arc<Family>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Death {
    Exited(i32),
    Signalled(i32),
    /// It was killed for `--max-total-memory`.
    Condemned,
}

/// A failure that says nothing against the process which was to fork, and that may pass.
#[derive(Debug, thiserror::Error)]
#[error("the system has no room for another process; raise `ulimit -u` or `ulimit -n`, or close some sessions")]
pub struct Shortage;

impl Process {
    /// Starts a new process, which waits for the order to boot.
    pub async fn spawn(family: &Arc<Family>, entry: &str) -> anyhow::Result<Self> {
        let (standing, socket) = family.spawn(entry).context("cannot start a process")?;
        let process = Self::new(family, standing, Link::new(socket));
        if let (_, Some(gate)) = process.link.greeting().await.context("a new process ended at once")? {
            family.guard(gate).context(Shortage)?;
        }
        Ok(process)
    }

    fn new(family: &Arc<Family>, standing: Arc<Standing>, link: Link) -> Self {
        Self { child: Child { standing, family: family.clone() }, link }
    }

    /// Orders a copy of this process, which must have nothing to report meanwhile. It is left thawed.
    pub async fn fork(&mut self, role: Role) -> anyhow::Result<Self> {
        let (family, parent) = (self.child.family.clone(), self.child.standing.pid().context("the process is gone")?);
        let (socket, theirs) = socket_pair().context(Shortage)?;
        let link = Link::new(socket);
        let mut birth = Birth { family: family.clone(), parent, accounted_for: false };
        family.permit_fork(parent);
        self.give(&Order::Fork { role }, Bytes::new(), theirs);
        let greeting = tokio::select! {
            biased;
            greeting = link.greeting() => greeting,
            report = self.link.next() => bail!(report.map_or_else(|e| e.to_string(), |_| "it spoke out of turn".into())),
            () = tokio::time::sleep(FORK_PATIENCE) => bail!("the process did not fork in time"),
        };
        let Ok((pid, _)) = greeting else {
            let has_ended = tokio::time::timeout(DYING, self.link.next()).await.is_ok();
            return Err(if has_ended { Broken::Closed.into() } else { Shortage.into() });
        };
        let pid = pid.context("the kernel did not name the fork")?;
        let standing = family.adopt(pid).context("the process posed as its own fork")?;
        birth.accounted_for = true;
        Ok(Self::new(&family, standing, link))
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
        self.child.standing.is_frozen.store(true, Relaxed);
        self.signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        if self.child.standing.is_frozen.swap(false, Relaxed) {
            self.signal(Signal::CONT);
        }
    }

    fn signal(&self, signal: Signal) {
        self.child.standing.signal(signal);
    }

    /// Says that what it takes from now on is for a session, and may be refused by killing it.
    pub fn begin_work(&self) {
        self.child.standing.spell.fetch_add(1, Relaxed);
        self.child.standing.is_at_work.store(true, Relaxed);
    }

    pub fn end_work(&self) {
        self.child.standing.is_at_work.store(false, Relaxed);
    }

    pub fn usage(&self) -> Option<Usage> {
        monitor::usage(self.child.standing.pid()?)
    }

    /// Kills the process unless it is dead, and says how it ended.
    pub async fn end(self) -> Death {
        let (sender, status) = tokio::sync::oneshot::channel();
        self.child.family.reap(&self.child.standing, |status| sender.send(status).unwrap_or(()));
        let status = status.await.ok().flatten();
        match status.and_then(|status| status.exit_status()) {
            None if self.child.standing.is_condemned.load(Relaxed) => Death::Condemned,
            Some(code) => Death::Exited(code),
            None => Death::Signalled(status.and_then(|status| status.terminating_signal()).unwrap_or(libc::SIGKILL)),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.family.reap(&self.standing, drop);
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
        if let (false, Ok(runtime)) = (self.accounted_for, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.family.clone().hunt_strays(FORK_PATIENCE));
        }
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Condemned => {
                write!(f, "was stopped, as all sessions together have taken the server's memory (--max-total-memory)")
            }
            Self::Signalled(libc::SIGKILL) => write!(f, "was killed from outside (SIGKILL)"),
            Self::Signalled(signal) => write!(f, "crashed (signal {signal})"),
        }
    }
}
