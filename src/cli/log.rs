//! The log, on stderr. It holds no code, output, session handle or token.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::{Cli, Command, LogFormat};

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn start(cli: &Cli) {
    let is_json = cli.transport.log_format == LogFormat::Json;
    IS_JSON.store(is_json, Ordering::Relaxed);
    let level = match cli.command {
        // This adds a line for each call, which could fill the pipe of a desktop client that never reads it.
        None | Some(Command::Serve) if is_json => Level::DEBUG,
        None | Some(Command::Serve) => Level::INFO,
        _ => Level::WARN,
    };
    // Libraries are left out because they log whole messages, code included.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = if is_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(ours).init();
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// The stderr of another program that the server starts. What it prints is not JSON, and may hold anything.
pub fn foreign_stderr() -> Stdio {
    if is_json() { Stdio::null() } else { Stdio::inherit() }
}
