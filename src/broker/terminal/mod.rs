//! The opt-in shell (`--terminal`): one for each session that asks, on a pseudo-terminal. The terminal tools use it,
//! and so does a `!command` in a cell (the code of a Python call). See docs/terminal.md.

mod launcher;
mod screen;
mod shell;
pub mod supervisor;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, ensure};
pub use launcher::Launcher;
use parking_lot::Mutex;
pub use shell::{INTERRUPT, Shell, ShellOutput};
pub use supervisor::{SUPERVISOR_ENTRY, supervisor};
use tokio_util::sync::CancellationToken;

/// The error for any use of the terminal while it is off.
pub const OFF: &str = "the terminal is off; to turn it on, start the server with --terminal sandboxed, \
                       or with --terminal host for a shell that is not confined";

/// How long a cell's request for more output may wait.
const CELL_POLL_TIMEOUT: Duration = Duration::from_millis(200);

/// Holds a session's shell, which starts at the first command.
pub struct Terminal {
    /// `None` if the terminal is off.
    launcher: Option<Arc<Launcher>>,
    shell: Mutex<Option<Arc<Shell>>>,
    /// Whether the output is that of a cell's `!command`, and so for that cell alone.
    is_output_for_cell: AtomicBool,
    closed: CancellationToken,
}

impl Terminal {
    /// The shell ends when `closed` is cancelled.
    pub fn new(launcher: Option<Arc<Launcher>>, closed: CancellationToken) -> Arc<Self> {
        Arc::new(Self { launcher, shell: Mutex::default(), is_output_for_cell: false.into(), closed })
    }

    /// Returns the latest shell, which may have ended.
    pub fn shell(&self) -> Option<Arc<Shell>> {
        self.shell.lock().clone()
    }

    pub fn is_on(&self) -> bool {
        self.launcher.is_some()
    }

    pub fn has_live_shell(&self) -> bool {
        self.shell().is_some_and(|shell| !shell.has_ended())
    }

    pub fn is_busy(&self) -> bool {
        self.shell().is_some_and(|shell| shell.is_busy())
    }

    /// Returns a live shell, starting one if need be.
    pub fn open(&self) -> anyhow::Result<Arc<Shell>> {
        let launcher = self.launcher.as_ref().context(OFF)?;
        ensure!(!self.closed.is_cancelled(), "the session was closed");
        let mut current = self.shell.lock();
        if let Some(shell) = current.as_ref().filter(|shell| !shell.has_ended()) {
            return Ok(shell.clone());
        }
        let shell = Shell::start(launcher, self.closed.child_token()).context("cannot start a shell")?;
        if let Some(ended) = current.replace(shell.clone()) {
            ended.take(true).notes.into_iter().for_each(|note| shell.note(note));
        }
        Ok(shell)
    }

    /// Takes the shell's unread output. Returns `None` if there is no shell, or if a cell is reading the output.
    pub fn take(&self) -> Option<ShellOutput> {
        Some(self.shell().filter(|_| !self.is_output_for_cell.load(Relaxed))?.take(true))
    }

    /// Starts a cell's `command`, or with `None` follows the command that the cell started. Returns the output so far.
    pub async fn run_for_cell(&self, command: Option<&str>) -> anyhow::Result<ShellOutput> {
        if let Some(command) = command {
            let shell = self.open()?;
            if shell.has_started() {
                let _ = tokio::time::timeout(shell::INTERRUPT_TIMEOUT, shell.idle()).await;
                ensure!(
                    !shell.is_busy() && !self.is_output_for_cell.load(Relaxed),
                    "the session's shell is running another command; wait for it, or send ^C with execute_terminal"
                );
            }
            shell.send(command)?;
            self.is_output_for_cell.store(true, Relaxed);
        }
        let shell = self.shell().filter(|_| self.is_output_for_cell.load(Relaxed));
        let shell = shell.context("the command was stopped, as the call that started it has ended")?;
        let _ = tokio::time::timeout(CELL_POLL_TIMEOUT, shell.idle()).await;
        let output = shell.take(false);
        self.is_output_for_cell.store(output.is_running, Relaxed);
        Ok(output)
    }

    /// Interrupts a command that its cell no longer waits for, and drops the rest of its output.
    pub async fn end_cell(&self) {
        if let Some(shell) = self.shell().filter(|_| self.is_output_for_cell.load(Relaxed)) {
            if shell.is_busy() && shell.send(INTERRUPT).is_ok() {
                let _ = tokio::time::timeout(shell::INTERRUPT_TIMEOUT, shell.idle()).await;
            }
            shell.take(true);
        }
        self.is_output_for_cell.store(false, Relaxed);
    }

    /// Ends the shell and all that it started, and waits for that.
    pub async fn reset(&self) {
        let shell = self.shell.lock().take();
        if let Some(shell) = shell {
            shell.end().await;
        }
    }
}
