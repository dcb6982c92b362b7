//! The thread that waits for killed processes. It is started once, early, as by the time that it is needed the system may
//! allow no more threads, and the blocking pool may be busy with a slow mount.

use std::io;
use std::sync::OnceLock;
use std::sync::mpsc::{Sender, channel};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};

type Wait = (Pid, Box<dyn FnOnce(Option<WaitStatus>) + Send>);

static WAITS: OnceLock<Sender<Wait>> = OnceLock::new();

pub fn start() -> io::Result<()> {
    let (sender, waits) = channel::<Wait>();
    std::thread::Builder::new().spawn(move || {
        for (pid, then) in waits {
            let ended = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
            then(ended.ok().flatten().map(|(_, status)| status));
        }
    })?;
    WAITS.get_or_init(|| sender);
    Ok(())
}

/// `pid` must be a child that has been killed.
pub fn reap(pid: Pid, then: impl FnOnce(Option<WaitStatus>) + Send + 'static) {
    if let Some(waits) = WAITS.get() {
        let _ = waits.send((pid, Box::new(then)));
    }
}
