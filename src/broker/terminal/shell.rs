//! One shell, and the task that talks to it. [`Terminal`](super::Terminal) starts the shell for a session.
//!
//! The shell reads its commands from a pipe, each as one quoted word, and runs them with the terminal as their input.
//! So a command may have any length, and no command can read the next. The shell reports the end of each command, with
//! its status, in an escape code that holds a random key (see prelude.sh).

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::launcher::{Launcher, ShellProcess};
use super::screen::ShellScreen;
use crate::random::random_id;
use crate::text::capped::CappedText;

/// The text that [`Shell::send`] takes for Ctrl-C.
pub const INTERRUPT: &str = "^C";
/// How long a command has to stop after Ctrl-C.
pub(super) const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(2);
/// The terminal drops the rest of a longer line.
const MAX_INPUT_LINE_BYTES: usize = 4095;
const MAX_WAITING_INPUT_BYTES: usize = 1 << 20;
const MAX_NOTES: usize = 16;
const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;

pub struct Shell {
    state: Mutex<ShellState>,
    /// Tells the task that there is something to send.
    wake: Notify,
    /// When output or input last passed, or a command ended.
    activity: watch::Sender<Instant>,
    launcher: Arc<Launcher>,
    /// Cancelled to ask the task to end the shell.
    stop: CancellationToken,
    /// Cancelled once the shell has ended.
    ended: CancellationToken,
}

struct ShellState {
    screen: ShellScreen,
    notes: Vec<String>,
    /// The commands that wait for the shell to start or to become idle.
    commands: VecDeque<String>,
    /// Input that is yet to be typed on the terminal.
    pending_input: Vec<u8>,
    phase: ShellPhase,
    /// When the current phase runs out of time. Not used while the shell is idle.
    deadline: Instant,
    /// Whether anything has been printed since the last input.
    has_output: bool,
    /// A note to add if the running command fails.
    advice: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum ShellPhase {
    Starting,
    Idle,
    Running,
    /// The command has passed its time limit, and has been sent Ctrl-C.
    OutOfTime,
}

/// What a shell has printed since the last read, and the server's notes, such as an exit status.
pub struct ShellOutput {
    pub text: CappedText,
    pub notes: Vec<String>,
    pub is_running: bool,
}

/// Returns a line for the shell that runs `text`, which stays one word whatever it holds.
fn command_line(number: u64, text: &str) -> String {
    let word = text.replace('\'', r"'\''");
    // After an unclosed quote in `eval`, bash misreads the next word, so a blank line comes first.
    format!(
        "\n{{ _mcp_begin {number} $? && :; }} 2>/dev/null; command eval '{word}' </dev/tty; \
         {{ _mcp_end $? && :; }} 2>/dev/null\n"
    )
}

impl Shell {
    pub(super) fn start(launcher: &Arc<Launcher>, stop: CancellationToken) -> anyhow::Result<Arc<Self>> {
        let (process, key) = (launcher.launch()?, random_id());
        let mut script = format!("_mcp_key={key}\n{}", include_str!("prelude.sh"));
        script += &command_line(1, &launcher.init_commands);
        let mut screen = ShellScreen::new(key);
        screen.awaited_command = 1;
        let state = ShellState {
            screen,
            notes: Vec::new(),
            commands: VecDeque::new(),
            pending_input: Vec::new(),
            phase: ShellPhase::Starting,
            deadline: Instant::now() + launcher.time_limit,
            has_output: false,
            advice: None,
        };
        let shell = Arc::new(Self {
            state: Mutex::new(state),
            wake: Notify::new(),
            activity: watch::Sender::new(Instant::now()),
            launcher: launcher.clone(),
            stop,
            ended: CancellationToken::new(),
        });
        tokio::spawn(shell.clone().run(process, script.into()));
        Ok(shell)
    }

    /// Runs `text` as a command. If a command is running, types `text` as that command's input instead. `^C` and `^D`
    /// stand for those keys.
    pub fn send(&self, text: &str) -> anyhow::Result<()> {
        ensure!(!text.contains('\0'), "a command cannot hold a NUL character");
        let key = match text.trim() {
            INTERRUPT | "\x03" => Some(CTRL_C),
            "^D" | "\x04" => Some(CTRL_D),
            _ => None,
        };
        let state = &mut *self.state.lock();
        let waiting = state.pending_input.len() + state.commands.iter().map(String::len).sum::<usize>();
        ensure!(key == Some(CTRL_C) || waiting < MAX_WAITING_INPUT_BYTES, "the shell has not read its earlier input");
        match (state.phase, key) {
            (ShellPhase::Idle, Some(_)) if state.commands.is_empty() => state.note("No command is running.".into()),
            (ShellPhase::Idle | ShellPhase::Starting, Some(CTRL_C)) if !state.commands.is_empty() => {
                state.commands.clear()
            }
            (_, Some(CTRL_C)) => state.pending_input = vec![CTRL_C],
            (_, Some(key)) => state.pending_input.push(key),
            (ShellPhase::Idle | ShellPhase::Starting, None) => state.commands.push_back(text.into()),
            (ShellPhase::Running | ShellPhase::OutOfTime, None) => {
                ensure!(
                    text.lines().all(|line| line.len() < MAX_INPUT_LINE_BYTES),
                    "a command is running, and a line of input to it has fewer than {MAX_INPUT_LINE_BYTES} bytes"
                );
                state.pending_input.extend(text.strip_suffix('\n').unwrap_or(text).bytes().chain([b'\n']));
            }
        }
        state.has_output = false;
        state.screen.forget_question();
        self.activity.send_replace(Instant::now());
        self.wake.notify_one();
        Ok(())
    }

    /// Takes the unread output. While a command runs, its last line is left unless `with_unfinished_line` is set.
    pub(super) fn take(&self, with_unfinished_line: bool) -> ShellOutput {
        let is_running = self.is_busy();
        let state = &mut *self.state.lock();
        let text = match state.phase {
            ShellPhase::Starting if is_running => CappedText::new(0),
            _ if is_running && !with_unfinished_line => state.screen.take_lines(),
            _ => state.screen.take(),
        };
        ShellOutput { text, notes: std::mem::take(&mut state.notes), is_running }
    }

    pub(super) fn note(&self, text: String) {
        self.state.lock().note(text);
    }

    /// Whether text that is sent now would be a command's input.
    pub fn takes_input(&self) -> bool {
        matches!(self.state.lock().phase, ShellPhase::Running | ShellPhase::OutOfTime)
    }

    pub fn is_busy(&self) -> bool {
        let state = self.state.lock();
        !self.has_ended() && (state.phase != ShellPhase::Idle || !state.commands.is_empty())
    }

    /// Returns when output last came, or `None` if none has since the last input.
    pub fn last_output(&self) -> Option<Instant> {
        self.state.lock().has_output.then(|| *self.activity.borrow())
    }

    /// Whether the output ends as a question or a prompt does.
    pub fn is_asking(&self) -> bool {
        self.state.lock().screen.ends_with_question()
    }

    /// Waits until no command is running.
    pub async fn idle(&self) {
        let mut activity = self.activity.subscribe();
        while self.is_busy() {
            let _ = activity.changed().await;
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.state.lock().phase != ShellPhase::Starting
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub(super) async fn end(&self) {
        self.stop.cancel();
        self.ended.cancelled().await;
    }

    /// The shell's task: talks to the shell until it exits or is stopped, then ends its processes and notes why.
    async fn run(self: Arc<Self>, mut process: ShellProcess, script: Vec<u8>) {
        let mut parser = vte::Parser::new();
        let outcome = self.stop.run_until_cancelled(self.communicate(&mut process, &mut parser, script)).await;
        drop(process.shutdown_pipe);
        let status = tokio::time::timeout(5 * INTERRUPT_TIMEOUT, process.supervisor.wait()).await;
        let final_output = drain(process.master.get_ref());
        parser.advance(&mut self.state.lock().screen, &final_output);
        let how = match (outcome, status.ok().and_then(|status| status.ok()?.code())) {
            (None, _) => "was reset or closed".into(),
            (Some(Err(error)), _) => format!("was ended, as {error:#}"),
            (Some(Ok(())), Some(status)) => format!("exited with status {status}"),
            (Some(Ok(())), None) => "was killed".into(),
        };
        self.note(format!("The shell {how}. Its folder, variables and jobs are gone: it starts afresh."));
        self.ended.cancel();
        self.activity.send_replace(Instant::now());
    }

    /// Writes commands and input, reads output, and enforces the time limit. Returns when the shell has exited.
    async fn communicate(
        &self,
        process: &mut ShellProcess,
        parser: &mut vte::Parser,
        script: Vec<u8>,
    ) -> anyhow::Result<()> {
        let mut pipe = process.supervisor.stdin.take().context("it has no input")?;
        let (mut script, mut buffer) = (bytes::Bytes::from(script), [0; 4096]);
        loop {
            let (phase, deadline, has_input) = {
                let state = &mut *self.state.lock();
                if state.phase == ShellPhase::Idle
                    && let Some(command) = state.commands.pop_front()
                {
                    (state.screen.awaited_command, state.screen.status) = (state.screen.awaited_command + 1, None);
                    (state.phase, state.deadline) = (ShellPhase::Running, Instant::now() + self.launcher.time_limit);
                    state.advice = self.launcher.advice(&command);
                    script = command_line(state.screen.awaited_command, &command).into();
                }
                (state.phase, state.deadline, !state.pending_input.is_empty())
            };
            let read = |master: &OwnedFd| Ok(rustix::io::read(master, &mut buffer)?);
            let press = |master: &OwnedFd| {
                let pending_input = &mut self.state.lock().pending_input;
                pending_input.drain(..rustix::io::write(master, pending_input)?);
                Ok(())
            };
            tokio::select! {
                len = process.master.async_io(Interest::READABLE, read) => {
                    self.receive(parser, &buffer[..len?], &process.slave);
                    // A command that never stops writing must not starve the server.
                    tokio::task::yield_now().await;
                }
                // A key could otherwise interrupt the shell halfway through reading a command.
                pressed = process.master.async_io(Interest::WRITABLE, press), if has_input && script.is_empty() => {
                    pressed?;
                }
                written = pipe.write_buf(&mut script), if !script.is_empty() => {
                    if written.is_err() {
                        script.clear();
                    }
                }
                () = sleep_until(deadline), if phase != ShellPhase::Idle => {
                    ensure!(phase == ShellPhase::Running, "a command ran out of time and did not stop");
                    let state = &mut *self.state.lock();
                    state.note(format!("Timed out after {} ms (--max-timeout).", self.launcher.time_limit.as_millis()));
                    (state.phase, state.deadline) = (ShellPhase::OutOfTime, Instant::now() + INTERRUPT_TIMEOUT);
                    state.pending_input = vec![CTRL_C];
                }
                () = self.wake.notified() => {}
                _ = process.supervisor.wait() => return Ok(()),
            }
        }
    }

    /// Handles output from the terminal, and the end of a command if the output reports one.
    fn receive(&self, parser: &mut vte::Parser, bytes: &[u8], slave: &OwnedFd) {
        let state = &mut *self.state.lock();
        let printed = state.screen.printed;
        parser.advance(&mut state.screen, bytes);
        state.has_output |= state.phase != ShellPhase::Starting && state.screen.printed != printed;
        self.activity.send_replace(Instant::now());
        match (state.phase, state.screen.status) {
            (ShellPhase::Idle, _) | (_, None) => return,
            (ShellPhase::Starting, Some(0)) => drop(state.screen.take()),
            (ShellPhase::Starting, Some(status)) => {
                state.note(format!("CODE_EXEC_INIT_COMMANDS ended with status {status}."));
            }
            (_, Some(0)) => {}
            (_, Some(status)) => {
                state.note(format!("Exit status {status}"));
                state.advice.take().into_iter().for_each(|advice| state.note(advice));
            }
        }
        state.phase = ShellPhase::Idle;
        // As at a keyboard, what was typed ahead and never read is the next command.
        let mut unread = [drain(slave), std::mem::take(&mut state.pending_input)].concat();
        unread.retain(|key| !matches!(*key, 0 | CTRL_C | CTRL_D));
        if !unread.trim_ascii().is_empty() {
            state.commands.push_back(String::from_utf8_lossy(&unread).into());
        }
    }
}

impl ShellState {
    fn note(&mut self, text: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.push(text);
        }
    }
}

/// Returns what can be read from one side of a terminal without waiting.
fn drain(side: &OwnedFd) -> Vec<u8> {
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    while all.len() < MAX_WAITING_INPUT_BYTES
        && let Ok(len @ 1..) = rustix::io::read(side, &mut buffer)
    {
        all.extend(&buffer[..len]);
    }
    all
}
