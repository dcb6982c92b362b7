//! The program's commands.

mod doctor;
mod fetch;
mod flags;
pub mod log;
mod reach;
mod run;
mod serve;

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;
pub use doctor::doctor;
pub use fetch::fetch;
pub use run::run;
pub use serve::serve;
use tokio::signal::unix::{SignalKind, signal};

pub use flags::*;
pub use reach::ReachOptions;

/// `pyodide-mcp completions`.
pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// Writes a line to stderr.
pub fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// Takes over the signals that end a program, and returns a future for the first that comes.
fn termination() -> std::io::Result<impl Future<Output = SignalKind>> {
    let [mut terminate, mut interrupt] = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        }
    })
}
