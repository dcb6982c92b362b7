//! An MCP server that runs Python in a WebAssembly sandbox. See docs/architecture.md.

mod assets;
mod broker;
mod cache;
mod capped;
mod cli;
mod crypto;
mod guest;
mod metrics;
mod os;
mod picture;
mod pool;
mod process;
mod screen;
mod session;
mod tools;
mod transport;
mod wire;
mod zone;

use std::process::ExitCode;

use broker::terminal;
use cli::{Cli, Command, log};

fn main() -> ExitCode {
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|role| role.to_str()) {
        Some(process::KEEPER_ROLE) => process::keep(),
        Some(terminal::SUPERVISOR_ROLE) => Ok(terminal::supervise()),
        Some(process::TEMPLATE_ROLE) => guest::main(true).map(|()| ExitCode::SUCCESS),
        Some(process::WORKER_ROLE) => guest::main(false).map(|()| ExitCode::SUCCESS),
        _ => run(Cli::from_command_line()),
    };
    outcome.unwrap_or_else(|error| {
        match log::is_json() {
            true => tracing::error!("{error:#}"),
            false => cli::complain(format_args!("error: {error:#}")),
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
            None | Some(Command::Serve) => cli::serve(cli.sandbox, cli.transport).await,
            Some(Command::Run(script)) => cli::run(cli.sandbox, script).await,
            Some(Command::Fetch { packages }) => cli::fetch(cli.sandbox, packages).await,
            Some(Command::Doctor) => cli::doctor(cli.sandbox, cli.transport).await,
            Some(Command::Completions { shell }) => cli::completions(shell),
        }
    });
    runtime.shutdown_background();
    outcome
}
