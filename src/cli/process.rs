//! What every command needs of its own process: stderr, the signals that end it, and the life of its idle threads.

use std::io::Write;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

/// How long a thread of the blocking pool waits for work. The threads take turns, so the pool keeps as many as there are
/// jobs in this time, and an idle server with a store has about ten a second.
pub const IDLE_THREAD_LIFE: Duration = Duration::from_secs(3);

/// Writes a line to stderr.
pub fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// Takes over the signals that end a program, and returns a future for the first that comes.
pub fn termination() -> std::io::Result<impl Future<Output = SignalKind>> {
    let [mut terminate, mut interrupt] = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        }
    })
}
