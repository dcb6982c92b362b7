//! What the commands need of their own process: writing to stderr, the signals that end it, and how long its idle
//! threads live.

use std::io::Write;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

/// How long a thread of Tokio's blocking pool waits for work before it ends. The threads take turns, so the pool keeps
/// as many threads as there are jobs in this time. An idle server that saves sessions has about ten jobs a second.
pub const IDLE_THREAD_TIMEOUT: Duration = Duration::from_secs(3);

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if stderr is closed.
pub fn print_to_stderr(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// Takes over SIGTERM and SIGINT, and returns a future for the first of them to arrive.
pub fn termination_signal() -> std::io::Result<impl Future<Output = SignalKind>> {
    let [mut terminate, mut interrupt] = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        }
    })
}
