//! `pyodide-mcp history`, `undo` and `redo`, with which the user takes back changes to files alone.
//!
//! They read the undo journals of all sessions and owners from the disk, so they need no server, and may run beside
//! one.

use std::io::{BufRead, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use indicatif::HumanDuration;

use crate::broker::InheritedLocks;
use crate::broker::journal::describe::{self, PathNames, without_controls};
use crate::broker::journal::format::now;
use crate::broker::journal::steps::{Journal, Journals};
use crate::broker::undo::history::{History, StepInfo};
use crate::broker::undo::reversal::{Reversal, ReversalOptions, ReversalTarget};
use crate::cli::flags::ReversalFlags;
use crate::cli::process::print_to_stderr;
use crate::config::{Config, UndoConfig};

/// In the list of steps, this many files of each kind of change are named.
const MAX_FILES_IN_LIST: usize = 3;
/// A step's diff names no more changes once it is this long.
const MAX_DIFF_BYTES: usize = 16 << 20;

/// A step that changed files.
struct FoundStep {
    id: String,
    session: String,
    info: StepInfo,
    journal: Arc<Journal>,
}

/// The steps of all journals, newest first.
fn all_steps(config: &Config) -> anyhow::Result<Vec<FoundStep>> {
    // The commands keep nothing within a limit, so they must neither be turned off nor prune.
    let journals = Journals::new(UndoConfig { max_bytes: u64::MAX, ..config.undo.clone() });
    let mut found = Vec::new();
    let describe = || format!("cannot read the undo journal in {}", config.undo.folder.display());
    for journal in journals.all_on_disk().with_context(describe)? {
        for info in History::read(journal.clone()).with_context(describe)?.steps.into_values() {
            let Some((id, session)) = info.id_and_session.clone() else { continue };
            found.push(FoundStep { id, session, info, journal: journal.clone() });
        }
    }
    found.sort_by_key(|step| std::cmp::Reverse(step.info.step.time));
    Ok(found)
}

fn find(steps: Vec<FoundStep>, id: &str) -> anyhow::Result<FoundStep> {
    let found = steps.into_iter().find(|step| step.id.eq_ignore_ascii_case(id.trim()));
    found.with_context(|| format!("no step has the id {id:?}; `pyodide-mcp history` shows each id first on its line"))
}

impl FoundStep {
    fn history(&self) -> anyhow::Result<History> {
        Ok(History::read(self.journal.clone())?.with_recorded_mounts())
    }

    /// A line on the step, and one on its changes that names `max_files` of each kind.
    fn describe(&self, max_files: usize) -> String {
        let Self { id, session, info, .. } = self;
        let age = HumanDuration(std::time::Duration::from_micros(now().saturating_sub(info.step.time)));
        let state = match () {
            () if info.is_undone => " (undone)",
            () if info.was_interrupted => " (cut short)",
            () => "",
        };
        let heading =
            format!("{id}  {age} ago  session {session}, step {}{state}: {}", info.step.number, info.step.label);
        format!(
            "{}\n          {}\n",
            without_controls(&heading),
            describe::changes(&info.changes, PathNames::Host, max_files)
        )
    }
}

pub fn history(config: &Config, id: Option<String>) -> anyhow::Result<ExitCode> {
    let (steps, mut output) = (all_steps(config)?, std::io::stdout().lock());
    let text = match id {
        Some(id) => {
            let step = find(steps, &id)?;
            let diff = step.history()?.diff(step.info.step.number, PathNames::Host, MAX_DIFF_BYTES)?;
            step.describe(MAX_FILES_IN_LIST)
                + &diff.lines().map(|line| without_controls(line) + "\n").collect::<String>()
        }
        None if steps.is_empty() => {
            print_to_stderr(format_args!("{}", nothing_found(config)));
            String::new()
        }
        None => steps.iter().map(|step| step.describe(MAX_FILES_IN_LIST)).collect(),
    };
    match output.write_all(text.as_bytes()) {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
        written => Ok(written.map(|()| ExitCode::SUCCESS)?),
    }
}

fn nothing_found(config: &Config) -> String {
    format!(
        "No such step was found in {}. If the server has a --state folder, pass that too.",
        config.undo.folder.display()
    )
}

/// `pyodide-mcp undo`, or with `is_redo`, `pyodide-mcp redo`.
pub fn reverse(config: &Config, flags: ReversalFlags, is_redo: bool) -> anyhow::Result<ExitCode> {
    let steps = all_steps(config)?;
    let step = match &flags.step {
        Some(id) => find(steps, id)?,
        // Steps are undone from the newest back, so the one that was undone last is the oldest of the newest undone.
        None if is_redo => {
            let undone = steps.into_iter().skip_while(|it| !it.info.is_undone).take_while(|it| it.info.is_undone);
            undone.last().with_context(|| nothing_found(config))?
        }
        None => steps.into_iter().find(|step| !step.info.is_undone).with_context(|| nothing_found(config))?,
    };
    ensure!(
        step.info.is_undone == is_redo,
        "the step {} is {} undone",
        step.id,
        if is_redo { "not" } else { "already" }
    );
    let number = step.info.step.number;
    let target = if is_redo { ReversalTarget::RedoOnly(number) } else { ReversalTarget::UndoOnly(number) };
    let options =
        ReversalOptions { skip_changed: flags.skip_changed, is_permanent: flags.permanent, is_command_line: true };
    let (mut output, prepare) = (std::io::stdout(), || Reversal::prepare(step.history()?, target.clone()));

    write!(output, "{}", step.describe(usize::MAX))?;
    if !flags.yes {
        // The journal is not locked while the user thinks, so everything is checked again afterwards.
        if let Some(skipped) = prepare()?.check(options)? {
            writeln!(output, "These would be left as they are: {skipped}.")?;
        }
        write!(output, "{} these changes? [y/N] ", if is_redo { "Redo" } else { "Undo" })?;
        output.flush()?;
        let mut answer = String::new();
        std::io::stdin().lock().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was changed; to go ahead, answer y or pass --yes");
        }
    }
    let reversed = prepare()?.apply(options, &InheritedLocks::default())?;
    if let Some(skipped) = &reversed.skipped {
        writeln!(output, "These were left as they are: {skipped}.")?;
    }
    let (done, opposite) = if is_redo { ("Redone", "undo") } else { ("Undone", "redo") };
    match reversed.is_reversible {
        true => writeln!(output, "{done}. `pyodide-mcp {opposite} {}` takes this back.", step.id)?,
        false => writeln!(output, "{done}, for good.")?,
    }
    Ok(ExitCode::SUCCESS)
}
