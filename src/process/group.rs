//! All of the server's guests: one process group, in which each is a child of the server.
//!
//! Only the server reaps them, so an id that it knows cannot be reused and is safe to signal.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus};
use tokio::io::AsyncReadExt;

use super::reaper;
use crate::os::{GUEST_STACK, monitor};

/// A guest writes its role over its command line, which is made this much longer for the purpose.
const TITLE_ROOM: usize = 40;

pub struct ProcessGroup {
    group: Pid,
    known: Mutex<HashMap<Pid, Arc<ProcessState>>>,
    /// Processes that were ordered to fork and have not yet.
    permits: Mutex<HashSet<Pid>>,
}

/// What is known of one process.
#[derive(Default)]
pub struct ProcessState {
    /// Taken before the process is reaped, after which the id could be another's.
    pid: Mutex<Option<Pid>>,
    pub is_frozen: AtomicBool,
    /// Whether a session's code is running in it.
    pub is_at_work: AtomicBool,
    /// Counts the times that it was set to work.
    pub epoch: AtomicU64,
    /// It was killed for `--max-total-memory`.
    pub is_oom_killed: AtomicBool,
}

impl ProcessState {
    fn new(pid: Pid) -> Arc<Self> {
        Arc::new(Self { pid: Some(pid).into(), ..Self::default() })
    }

    pub fn pid(&self) -> Option<Pid> {
        *self.pid.lock()
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = &*self.pid.lock() {
            let _ = process::kill_process(*pid, signal);
        }
    }
}

/// The keeper's whole life: when the server's end of its input closes, it kills the group.
///
/// `PDEATHSIG` cannot do this job, because a fork clears it and a hostile child would not set it again.
pub fn keep() -> anyhow::Result<ExitCode> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    process::kill_current_process_group(Signal::KILL)?;
    Ok(ExitCode::SUCCESS)
}

/// Starts this program at `entry`, with an empty environment and a socket for its input.
fn start(entry: &str, group: Option<Pid>) -> io::Result<(Pid, tokio::net::UnixStream)> {
    let (ours, theirs) = socket_pair()?;
    let mut command = Command::new(monitor::own_executable()?);
    command
        .arg0("pyodide-mcp")
        .arg(entry)
        .arg(" ".repeat(TITLE_ROOM))
        .env_clear()
        .current_dir("/")
        .process_group(Pid::as_raw(group));
    command.stdin(theirs).stdout(Stdio::null()).stderr(crate::stderr::for_child());
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            let maximum = process::getrlimit(Resource::Stack).maximum;
            let current = Some(GUEST_STACK.min(maximum.unwrap_or(u64::MAX)));
            Ok(process::setrlimit(Resource::Stack, Rlimit { current, maximum })?)
        })
    };
    Ok((Pid::from_child(&command.spawn()?), ours))
}

/// The server's end and the guest's.
pub fn socket_pair() -> io::Result<(tokio::net::UnixStream, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    monitor::expect_greeting(&ours)?;
    ours.set_nonblocking(true)?;
    Ok((tokio::net::UnixStream::from_std(ours)?, theirs.into()))
}

/// A process group for a program other than a guest. Dropping this kills the group, and so does the server's death.
pub struct KillGuard {
    pub group: Pid,
    _lifeline: tokio::net::UnixStream,
}

impl KillGuard {
    pub fn new() -> io::Result<Self> {
        let (group, lifeline) = start(super::KEEPER_ENTRY, None)?;
        Ok(Self { group, _lifeline: lifeline })
    }
}

impl Drop for KillGuard {
    fn drop(&mut self) {
        let keeper = self.group;
        let _ = process::kill_process_group(keeper, Signal::KILL);
        reaper::reap(keeper, drop);
    }
}

impl ProcessGroup {
    pub fn new() -> io::Result<Arc<Self>> {
        reaper::start()?;
        // The first keeper leads the group and is reaped last, so the group exists even if it dies.
        let (group, lifeline) = start(super::KEEPER_ENTRY, None)?;
        let known = Mutex::new([(group, ProcessState::new(group))].into());
        let group = Arc::new(Self { group, known, permits: Mutex::default() });
        tokio::spawn(group.clone().replace_keepers(lifeline));
        Ok(group)
    }

    async fn replace_keepers(self: Arc<Self>, mut lifeline: tokio::net::UnixStream) {
        loop {
            let _ = lifeline.read_u8().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            if let Ok((_, next)) = self.spawn(super::KEEPER_ENTRY) {
                lifeline = next;
            }
        }
    }

    pub fn spawn(&self, entry: &str) -> io::Result<(Arc<ProcessState>, tokio::net::UnixStream)> {
        let (pid, socket) = start(entry, Some(self.group))?;
        let state = ProcessState::new(pid);
        self.known.lock().insert(pid, state.clone());
        Ok((state, socket))
    }

    /// Takes in a fork. None if `pid` is no new process.
    pub fn adopt(&self, pid: Pid) -> Option<Arc<ProcessState>> {
        let mut known = self.known.lock();
        (!known.contains_key(&pid)).then(|| known.entry(pid).or_insert(ProcessState::new(pid)).clone())
    }

    pub fn members(&self) -> Vec<(Pid, Arc<ProcessState>)> {
        self.known.lock().iter().map(|(pid, state)| (*pid, state.clone())).collect()
    }

    pub fn permit_fork(&self, parent: Pid) {
        self.permits.lock().insert(parent);
    }

    pub fn withdraw_permit(&self, parent: Pid) -> bool {
        self.permits.lock().remove(&parent)
    }

    /// Lets the processes behind `gate` fork once for each permit.
    pub fn guard(self: &Arc<Self>, gate: OwnedFd) -> io::Result<()> {
        let group = self.clone();
        let guard = move || monitor::guard_forks(gate, |pid| group.withdraw_permit(pid));
        std::thread::Builder::new().spawn(guard).map(drop)
    }

    /// Kills the process at once, unless that was done. `then` is told how it ended.
    pub fn reap(self: &Arc<Self>, state: &ProcessState, then: impl FnOnce(Option<WaitStatus>) + Send + 'static) {
        state.signal(Signal::KILL);
        let (Some(pid), group) = (state.pid.lock().take(), self.clone()) else { return };
        reaper::reap(pid, move |status| {
            group.known.lock().remove(&pid);
            then(status);
        });
    }

    /// After a fork whose child never greeted: kills whoever stays unknown for longer than a fork may take.
    pub async fn hunt_strays(self: Arc<Self>, patience: Duration) {
        let strangers = async || -> HashSet<Pid> {
            let group = self.group;
            let members = tokio::task::spawn_blocking(move || monitor::members(group)).await.unwrap_or_default();
            members.into_iter().filter(|pid| !self.known.lock().contains_key(pid)).collect()
        };
        let suspects = strangers().await;
        if !suspects.is_empty() {
            tokio::time::sleep(patience).await;
            for stray in suspects.intersection(&strangers().await).filter_map(|stray| self.adopt(*stray)) {
                self.reap(&stray, drop);
            }
        }
    }

    /// Kills and reaps every guest and the keeper.
    pub fn end(&self) {
        let _ = process::kill_process_group(self.group, Signal::KILL);
        while retry_on_intr(|| process::waitpgid(self.group, WaitOptions::empty())).is_ok() {}
    }
}
