//! An MCP server that runs Python in a WebAssembly sandbox. See docs/architecture.md.

mod assets;
mod broker;
mod cache;
mod cli;
mod commands;
mod crypto;
mod guest;
mod log;
mod metrics;
mod os;
mod picture;
mod screen;
mod session;
mod terminal;
mod tools;
mod transport;
mod wire;
mod worker;
mod zone;

use std::process::ExitCode;

use cli::{Cli, Command};

fn main() -> ExitCode {
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(guest::KEEPER_ROLE) => guest::keep(),
        Some(terminal::SUPERVISOR_ROLE) => Ok(terminal::supervise()),
        Some(guest::TEMPLATE_ROLE) => worker::main(true).map(|()| ExitCode::SUCCESS),
        Some(guest::WORKER_ROLE) => worker::main(false).map(|()| ExitCode::SUCCESS),
        _ => run(Cli::from_command_line()),
    };
    outcome.unwrap_or_else(|error| {
        match log::is_json() {
            true => tracing::error!("{error:#}"),
            false => commands::complain(format_args!("error: {error:#}")),
        }
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    log::start(&cli);
    // One thread starts requests in the order in which they arrive. Slow work goes to the blocking pool.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match cli.command {
            None | Some(Command::Serve) => commands::serve(cli.sandbox, cli.transport).await,
            Some(Command::Run(script)) => commands::run(cli.sandbox, script).await,
            Some(Command::Fetch { packages }) => commands::fetch(cli.sandbox, packages).await,
            Some(Command::Doctor) => commands::doctor(cli.sandbox, cli.transport).await,
            Some(Command::Completions { shell }) => commands::completions(shell),
        }
    });
    runtime.shutdown_background();
    outcome
}
