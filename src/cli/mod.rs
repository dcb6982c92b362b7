//! The program as a user starts it: its flags, its environment and its commands.

mod app;
mod doctor;
mod environment;
mod fetch;
mod flags;
mod launch;
mod log;
mod paths;
mod reach;
mod run;
mod serve;
mod sessions;
mod settings;
mod values;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use app::App;
use clap::CommandFactory;
use flags::{Cli, Command};
use tokio::signal::unix::{SignalKind, signal};

/// How long a thread of the blocking pool waits for work. The threads take turns, so the pool keeps as many as there are
/// jobs in this time, and an idle server with a store has about ten a second.
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(3);

pub fn main() -> anyhow::Result<ExitCode> {
    crate::os::use_one_heap();
    let cli = Cli::from_command_line();
    log::start(&cli);
    let config = settings::config(&cli)?;
    // One thread starts requests in the order in which they arrive. Slow work goes to the blocking pool.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_keep_alive(IDLE_THREAD_LIFE).build()?;
    let outcome = runtime.block_on(async {
        match cli.command {
            None | Some(Command::Serve) => serve::serve(&config).await,
            Some(Command::Run(script)) => run::run(&config, script).await,
            Some(Command::Fetch { packages }) => fetch::fetch(&config, packages).await,
            Some(Command::Sessions(command)) => sessions::sessions(&config, command).await,
            Some(Command::Config { client }) => launch::print_config(&cli, &config, client),
            Some(Command::Doctor) => doctor::doctor(&config).await,
            Some(Command::Completions { shell }) => completions(shell),
        }
    });
    runtime.shutdown_background();
    outcome
}

/// `pyodide-mcp completions`.
fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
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
