//! The program's commands.

mod doctor;
mod fetch;
mod run;
mod serve;

use std::io::Write;

pub use doctor::doctor;
pub use fetch::fetch;
pub use run::run;
pub use serve::serve;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::{Cli, Command};

pub fn start_log(cli: &Cli) {
    let level = if matches!(cli.command, None | Some(Command::Serve)) { Level::INFO } else { Level::WARN };
    // Libraries are left out because they log whole messages, code included.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// Writes a line to stderr.
pub fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// Takes over the signals that end a program, and returns a future for the first that comes.
fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let [mut terminate, mut interrupt] = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
