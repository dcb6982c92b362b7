//! The log, on stderr. It holds no code, output, session handle or token.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::flags::{Cli, LogFormat};

pub fn start(cli: &Cli) {
    let is_json = cli.transport.log_format == LogFormat::Json;
    if is_json {
        crate::stderr::reserve_for_json();
    }
    let level = match (cli.is_serving(), is_json) {
        // This adds a line for each call, which could fill the pipe of a desktop client that never reads it.
        (true, true) => Level::DEBUG,
        (true, false) => Level::INFO,
        (false, _) => Level::WARN,
    };
    // Libraries are left out because they log whole messages, code included.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = if is_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
