//! `pyodide-mcp run`: runs one script in the sandbox, passes its output through, saves its pictures in the current
//! folder, and exits with Python's status.

use std::io::{Read, Write};
use std::process::ExitCode;

use anyhow::Context;

use crate::cli::app::App;
use crate::cli::flags::Script;
use crate::cli::paths::expand_home;
use crate::cli::process::print_to_stderr;
use crate::config::Config;
use crate::session::{Audience, Call, FailureKind, Outcome, StopReason};
use crate::wire::{Stream, Task};

/// The exit status of timeout(1).
const EXIT_TIMED_OUT: u8 = 124;
/// The status that shells report for SIGINT.
const EXIT_INTERRUPTED: u8 = 130;

pub async fn run(config: &Config, script: Script) -> anyhow::Result<ExitCode> {
    let is_permanent = script.permanent;
    let (task, source) = load_script(script)?;
    let terminated = crate::cli::process::termination_signal()?;
    let app = App::start(config)?;
    // The second call makes Python exit, after the script has run.
    let [mut call, mut exit] =
        [(task, source), (Task::Exit, Vec::new())].map(|(task, input)| Call::new(task, input, config.limits));
    (call.audience, exit.audience) = (Audience::CommandLine(echo), Audience::CommandLine(echo));

    (call.is_permanent, exit.is_permanent) = (is_permanent, is_permanent);

    let mut interpreter = app.interpreter(config);
    let interrupt = async {
        terminated.await;
        let running = if call.has_ended() { &exit } else { &call };
        running.stop(StopReason::Interrupted);
        std::future::pending().await
    };
    let run_and_exit = async {
        interpreter.run(&call).await;
        interpreter.exit_with(&exit).await;
    };
    tokio::select! {
        () = run_and_exit => {}
        () = interrupt => {}
    }

    let (mut transcript, exit) = (call.transcript.into_inner(), exit.transcript.into_inner());
    exit.notes.into_iter().for_each(|note| transcript.note(note));
    if transcript.outcome.as_ref().is_some_and(|outcome| !outcome.is_error()) {
        transcript.outcome = exit.outcome;
    }
    for picture in &transcript.pictures {
        match save_picture(picture) {
            Ok(name) => print_to_stderr(format_args!("[Saved {name}]")),
            Err(error) => print_to_stderr(format_args!("[A picture was not saved: {error:#}]")),
        }
    }
    transcript.notes.iter().for_each(|note| print_to_stderr(format_args!("[{note}]")));
    Ok(ExitCode::from(match transcript.outcome.context("the call did not end")? {
        Outcome::Returned => 0,
        Outcome::Exited(status) => status as u8,
        Outcome::Raised { name, .. } if name == "KeyboardInterrupt" => EXIT_INTERRUPTED,
        Outcome::Raised { .. } => 1,
        Outcome::Failed { fault, message } => {
            print_to_stderr(format_args!("[{message}]"));
            match fault {
                FailureKind::Timeout => EXIT_TIMED_OUT,
                FailureKind::Interrupted => EXIT_INTERRUPTED,
                FailureKind::OutOfMemory | FailureKind::NotRun | FailureKind::Other => 1,
            }
        }
    }))
}

/// Returns the task that runs the script, and the script's source.
fn load_script(Script { code, mut argv, .. }: Script) -> anyhow::Result<(Task, Vec<u8>)> {
    let (filename, source) = match code {
        Some(code) => {
            argv.insert(0, "-c".into());
            ("<code>".into(), code.into_bytes())
        }
        None if argv[0] == "-" => {
            let mut source = Vec::new();
            std::io::stdin().read_to_end(&mut source).context("cannot read standard input")?;
            ("<input>".into(), source)
        }
        None => (
            argv[0].clone(),
            std::fs::read(expand_home(&argv[0])?).with_context(|| format!("cannot read {}", argv[0]))?,
        ),
    };
    Ok((Task::Script { filename, argv }, source))
}

/// Writes `picture` to the first of figure-1, figure-2 and so on that does not exist, and returns the file's name.
fn save_picture(picture: &[u8]) -> anyhow::Result<String> {
    let extension = image::guess_format(picture)?.extensions_str()[0];
    let name = (1..)
        .map(|number| format!("figure-{number}.{extension}"))
        .find(|name| std::fs::symlink_metadata(name).is_err());
    let name = name.context("no name is free")?;
    std::fs::File::create_new(&name)?.write_all(picture)?;
    Ok(name)
}

/// Writes the script's output to this process's stdout or stderr. Returns whether the write succeeded.
fn echo(stream: Stream, bytes: &[u8]) -> bool {
    match stream {
        Stream::Stdout | Stream::Value => std::io::stdout().write_all(bytes).and_then(|()| std::io::stdout().flush()),
        Stream::Stderr | Stream::Traceback => std::io::stderr().write_all(bytes),
    }
    .is_ok()
}
