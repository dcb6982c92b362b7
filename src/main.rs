//! An MCP server that runs Python in a WebAssembly sandbox. See docs/architecture.md.
//!
//! This file picks the process's role from its first argument: the command line that users see, a guest (a confined
//! process that runs V8), the keeper (which kills the guests when the server dies) or a shell's supervisor.

mod assets;
mod blocking;
mod broker;
mod cache;
mod cli;
mod clients;
mod config;
mod crypto;
#[cfg(test)]
mod golden;
mod guest;
mod image;
mod metrics;
mod os;
mod persist;
mod picture;
mod pool;
mod process;
mod random;
mod session;
mod stderr;
mod text;
mod tools;
mod transport;
mod wire;
mod zone;

use std::process::ExitCode;

use broker::terminal;

fn main() -> ExitCode {
    // The server starts this same program for each of its other processes.
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|entry| entry.to_str()) {
        Some(process::KEEPER_ENTRY) => process::run_keeper(),
        Some(terminal::SUPERVISOR_ENTRY) => Ok(terminal::supervisor()),
        Some(entry @ process::TEMPLATE_ENTRY) => guest::main(entry, true).map(|()| ExitCode::SUCCESS),
        Some(entry @ process::WORKER_ENTRY) => guest::main(entry, false).map(|()| ExitCode::SUCCESS),
        _ => cli::main(),
    };
    outcome.unwrap_or_else(|error| {
        match stderr::is_json() {
            true => tracing::error!("{error:#}"),
            false => cli::print_to_stderr(format_args!("error: {error:#}")),
        }
        ExitCode::FAILURE
    })
}
