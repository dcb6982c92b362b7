//! The opt-in shell: one for each session that asks, on a pseudo-terminal. See docs/terminal.md.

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
pub use shell::{INTERRUPT, Output, Shell};
pub use supervisor::supervisor;
use tokio_util::sync::CancellationToken;

pub const SUPERVISOR_ENTRY: &str = "__terminal";
pub const OFF: &str = "the terminal is off; to turn it on, start the server with --terminal sandboxed, \
                       or with --terminal host for a shell that is not confined";

/// How long a cell's request for more output may wait.
const CELL_POLL: Duration = Duration::from_millis(200);

/// A session's place for a shell, which starts at the first command.
pub struct Terminal {
    launcher: Option<Arc<Launcher>>,
    shell: Mutex<Option<Arc<Shell>>>,
    /// Whether the output is that of a cell's `!command`, and so for that cell alone.
    is_cells: AtomicBool,
    closed: CancellationToken,
}

impl Terminal {
    /// Its shell ends when `closed` fires.
    pub fn new(launcher: Option<Arc<Launcher>>, closed: CancellationToken) -> Arc<Self> {
        Arc::new(Self { launcher, shell: Mutex::default(), is_cells: false.into(), closed })
    }

    /// The latest shell, which may have ended.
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

    /// A live shell, started if need be.
    pub fn open(&self) -> anyhow::Result<Arc<Shell>> {
        let launcher = self.launcher.as_ref().context(OFF)?;
        ensure!(!self.closed.is_cancelled(), "the session was closed");
        let mut slot = self.shell.lock();
        if let Some(shell) = slot.as_ref().filter(|shell| !shell.has_ended()) {
            return Ok(shell.clone());
        }
        let shell = Shell::start(launcher, self.closed.child_token()).context("cannot start a shell")?;
        if let Some(ended) = slot.replace(shell.clone()) {
            ended.take(true).notes.into_iter().for_each(|note| shell.note(note));
        }
        Ok(shell)
    }

    /// What the shell has written since the last time, unless a cell is reading it.
    pub fn take(&self) -> Option<Output> {
        Some(self.shell().filter(|_| !self.is_cells.load(Relaxed))?.take(true))
    }

    /// Starts a cell's `command`, or with none follows the one that it started. Returns the output so far.
    pub async fn run_for_cell(&self, command: Option<&str>) -> anyhow::Result<Output> {
        if let Some(command) = command {
            let shell = self.open()?;
            if shell.has_started() {
                let _ = tokio::time::timeout(shell::GRACE, shell.idle()).await;
                ensure!(
                    !shell.is_busy() && !self.is_cells.load(Relaxed),
                    "the session's shell is running another command; wait for it, or send ^C with execute_terminal"
                );
            }
            shell.send(command)?;
            self.is_cells.store(true, Relaxed);
        }
        let shell = self.shell().filter(|_| self.is_cells.load(Relaxed));
        let shell = shell.context("the command was stopped, as the call that started it has ended")?;
        let _ = tokio::time::timeout(CELL_POLL, shell.idle()).await;
        let output = shell.take(false);
        self.is_cells.store(output.is_running, Relaxed);
        Ok(output)
    }

    /// Interrupts a command that its cell no longer waits for, and drops the rest of its output.
    pub async fn end_cell(&self) {
        if let Some(shell) = self.shell().filter(|_| self.is_cells.load(Relaxed)) {
            if shell.is_busy() && shell.send(INTERRUPT).is_ok() {
                let _ = tokio::time::timeout(shell::GRACE, shell.idle()).await;
            }
            shell.take(true);
        }
        self.is_cells.store(false, Relaxed);
    }

    /// Ends the shell and all that it started, and waits for that.
    pub async fn reset(&self) {
        let shell = self.shell.lock().take();
        if let Some(shell) = shell {
            shell.end().await;
        }
    }
}
