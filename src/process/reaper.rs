//! The thread that waits for killed processes, for `group.rs`. The thread is started once, early, because by the time
//! that it is needed the system may allow no more threads, and the blocking pool may be busy with a slow mount.

use std::io;
use std::sync::OnceLock;
use std::sync::mpsc::{Sender, channel};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};

/// A process to wait for, and the function to call with its status.
type ReapRequest = (Pid, Box<dyn FnOnce(Option<WaitStatus>) + Send>);

static REAP_REQUESTS: OnceLock<Sender<ReapRequest>> = OnceLock::new();

pub fn start() -> io::Result<()> {
    let (sender, requests) = channel::<ReapRequest>();
    std::thread::Builder::new().spawn(move || {
        for (pid, on_exit) in requests {
            let ended = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            on_exit(ended.ok().flatten().map(|(_, status)| status));
        }
    })?;
    REAP_REQUESTS.get_or_init(|| sender);
    Ok(())
}

/// Has the thread wait for `pid` and then call `on_exit`. `pid` must be a child that has been killed.
pub fn reap(pid: Pid, on_exit: impl FnOnce(Option<WaitStatus>) + Send + 'static) {
    if let Some(requests) = REAP_REQUESTS.get() {
        let _ = requests.send((pid, Box::new(on_exit)));
    }
}
