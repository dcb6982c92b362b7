//! Sets up the log on stderr, once, when a command starts. The log holds no code, output, session handle or token.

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
        // DEBUG adds a line for each call. It is for JSON logs only, as those lines could fill the pipe of a desktop
        // client that never reads stderr.
        (true, true) => Level::DEBUG,
        (true, false) => Level::INFO,
        (false, _) => Level::WARN,
    };
    // Libraries are left out because they log whole messages, code included.
    let own_crate_only = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let layer =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let layer = if is_json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
    tracing_subscriber::registry().with(layer).with(own_crate_only).init();
}
