//! One shell, and the task that talks to it.
//!
//! The shell reads its commands from a pipe, each as one quoted word, and runs them with the terminal as their
//! input. So a command may have any length, and none can read the next. It reports each end, with the status,
//! in an escape code that holds a random key.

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

use super::launcher::{Ends, Launcher};
use super::screen::ShellScreen;
use crate::random::random_id;
use crate::text::capped::Capped;

/// Ctrl-C.
pub const INTERRUPT: &str = "^C";
/// How long a command that is out of time has to obey Ctrl-C.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// The terminal drops the rest of a longer line.
const MAX_INPUT_LINE: usize = 4095;
const MAX_WAITING_INPUT: usize = 1 << 20;
const MAX_NOTES: usize = 16;

pub struct Shell {
    state: Mutex<State>,
    /// Tells the task that there is something to send.
    wake: Notify,
    /// When output or input last passed, or a command ended.
    activity: watch::Sender<Instant>,
    launcher: Arc<Launcher>,
    stop: CancellationToken,
    ended: CancellationToken,
}

struct State {
    screen: ShellScreen,
    notes: Vec<String>,
    /// Those that wait for the shell to start.
    commands: VecDeque<String>,
    keys: Vec<u8>,
    phase: Phase,
    deadline: Instant,
    has_output: bool,
    /// Noted if the running command fails.
    advice: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Idle,
    Running,
    OutOfTime,
}

pub struct Output {
    pub text: Capped,
    pub notes: Vec<String>,
    pub is_running: bool,
}

/// A line for the shell that runs `text`, which stays one word whatever it holds.
fn command_line(number: u64, text: &str) -> String {
    let word = text.replace('\'', r"'\''");
    // After an unclosed quote in `eval`, bash misreads the next word, so a blank line comes first.
    format!(
        "\n{{ _mcp_begin {number} $? && :; }} 2>/dev/null; command eval '{word}' </dev/tty; {{ _mcp_end $? && :; }} 2>/dev/null\n"
    )
}

impl Shell {
    pub(super) fn start(launcher: &Arc<Launcher>, stop: CancellationToken) -> anyhow::Result<Arc<Self>> {
        let (ends, key) = (launcher.launch()?, random_id());
        let mut script = format!("_mcp_key={key}\n{}", include_str!("prelude.sh"));
        script += &command_line(1, &launcher.init_commands);
        let mut screen = ShellScreen::new(key);
        screen.awaited = 1;
        let state = State {
            screen,
            notes: Vec::new(),
            commands: VecDeque::new(),
            keys: Vec::new(),
            phase: Phase::Starting,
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
        tokio::spawn(shell.clone().attend(ends, script.into()));
        Ok(shell)
    }

    /// Runs `text` as a command. If one is running, types it as that one's input instead, where `^C` and `^D`
    /// stand for those keys.
    pub fn send(&self, text: &str) -> anyhow::Result<()> {
        ensure!(!text.contains('\0'), "a command cannot hold a NUL character");
        let key = match text.trim() {
            INTERRUPT | "\x03" => Some(3),
            "^D" | "\x04" => Some(4),
            _ => None,
        };
        let state = &mut *self.state.lock();
        let waiting = state.keys.len() + state.commands.iter().map(String::len).sum::<usize>();
        ensure!(key == Some(3) || waiting < MAX_WAITING_INPUT, "the shell has not read its earlier input");
        match (state.phase, key) {
            (Phase::Idle, Some(_)) if state.commands.is_empty() => state.note("No command is running.".into()),
            (Phase::Idle | Phase::Starting, Some(3)) if !state.commands.is_empty() => state.commands.clear(),
            (_, Some(3)) => state.keys = vec![3],
            (_, Some(key)) => state.keys.push(key),
            (Phase::Idle | Phase::Starting, None) => state.commands.push_back(text.into()),
            (Phase::Running | Phase::OutOfTime, None) => {
                ensure!(
                    text.lines().all(|line| line.len() < MAX_INPUT_LINE),
                    "a command is running, and a line of input to it has fewer than {MAX_INPUT_LINE} bytes"
                );
                state.keys.extend(text.strip_suffix('\n').unwrap_or(text).bytes().chain([b'\n']));
            }
        }
        state.has_output = false;
        state.screen.forget_question();
        self.activity.send_replace(Instant::now());
        self.wake.notify_one();
        Ok(())
    }

    /// What has come since the last time.
    pub(super) fn take(&self, unfinished_line: bool) -> Output {
        let is_running = self.is_busy();
        let state = &mut *self.state.lock();
        let text = match state.phase {
            Phase::Starting if is_running => Capped::new(0),
            _ if is_running && !unfinished_line => state.screen.take_lines(),
            _ => state.screen.take(),
        };
        Output { text, notes: std::mem::take(&mut state.notes), is_running }
    }

    pub(super) fn note(&self, text: String) {
        self.state.lock().note(text);
    }

    /// Whether text that is sent now would be a command's input.
    pub fn takes_input(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Running | Phase::OutOfTime)
    }

    pub fn is_busy(&self) -> bool {
        let state = self.state.lock();
        !self.has_ended() && (state.phase != Phase::Idle || !state.commands.is_empty())
    }

    /// When output last came, if any has since the last input.
    pub fn last_output(&self) -> Option<Instant> {
        self.state.lock().has_output.then(|| *self.activity.borrow())
    }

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
        self.state.lock().phase != Phase::Starting
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub(super) async fn end(&self) {
        self.stop.cancel();
        self.ended.cancelled().await;
    }

    async fn attend(self: Arc<Self>, mut ends: Ends, script: Vec<u8>) {
        let mut parser = vte::Parser::new();
        let conversation = self.stop.run_until_cancelled(self.converse(&mut ends, &mut parser, script)).await;
        drop(ends.lifeline);
        let status = tokio::time::timeout(5 * GRACE, ends.supervisor.wait()).await;
        let last_words = drain(ends.master.get_ref());
        parser.advance(&mut self.state.lock().screen, &last_words);
        let how = match (conversation, status.ok().and_then(|status| status.ok()?.code())) {
            (None, _) => "was reset or closed".into(),
            (Some(Err(error)), _) => format!("was ended, as {error:#}"),
            (Some(Ok(())), Some(status)) => format!("exited with status {status}"),
            (Some(Ok(())), None) => "was killed".into(),
        };
        self.note(format!("The shell {how}. Its folder, variables and jobs are gone: it starts afresh."));
        self.ended.cancel();
        self.activity.send_replace(Instant::now());
    }

    /// Returns when the shell has exited.
    async fn converse(&self, ends: &mut Ends, parser: &mut vte::Parser, script: Vec<u8>) -> anyhow::Result<()> {
        let mut pipe = ends.supervisor.stdin.take().context("it has no input")?;
        let (mut script, mut buffer) = (bytes::Bytes::from(script), [0; 4096]);
        loop {
            let (phase, deadline, has_keys) = {
                let state = &mut *self.state.lock();
                if state.phase == Phase::Idle
                    && let Some(command) = state.commands.pop_front()
                {
                    (state.screen.awaited, state.screen.status) = (state.screen.awaited + 1, None);
                    (state.phase, state.deadline) = (Phase::Running, Instant::now() + self.launcher.time_limit);
                    state.advice = self.launcher.advice(&command);
                    script = command_line(state.screen.awaited, &command).into();
                }
                (state.phase, state.deadline, !state.keys.is_empty())
            };
            let read = |master: &OwnedFd| Ok(rustix::io::read(master, &mut buffer)?);
            let press = |master: &OwnedFd| {
                let keys = &mut self.state.lock().keys;
                keys.drain(..rustix::io::write(master, keys)?);
                Ok(())
            };
            tokio::select! {
                len = ends.master.async_io(Interest::READABLE, read) => {
                    self.receive(parser, &buffer[..len?], &ends.slave);
                    // A command that never stops writing must not starve the server.
                    tokio::task::yield_now().await;
                }
                // A key could otherwise interrupt the shell halfway through reading a command.
                pressed = ends.master.async_io(Interest::WRITABLE, press), if has_keys && script.is_empty() => pressed?,
                written = pipe.write_buf(&mut script), if !script.is_empty() => {
                    if written.is_err() {
                        script.clear();
                    }
                }
                () = sleep_until(deadline), if phase != Phase::Idle => {
                    ensure!(phase == Phase::Running, "a command ran out of time and did not stop");
                    let state = &mut *self.state.lock();
                    state.note(format!("Timed out after {} ms (--max-timeout).", self.launcher.time_limit.as_millis()));
                    (state.phase, state.deadline, state.keys) = (Phase::OutOfTime, Instant::now() + GRACE, vec![3]);
                }
                () = self.wake.notified() => {}
                _ = ends.supervisor.wait() => return Ok(()),
            }
        }
    }

    fn receive(&self, parser: &mut vte::Parser, bytes: &[u8], slave: &OwnedFd) {
        let state = &mut *self.state.lock();
        let printed = state.screen.printed;
        parser.advance(&mut state.screen, bytes);
        state.has_output |= state.phase != Phase::Starting && state.screen.printed != printed;
        self.activity.send_replace(Instant::now());
        match (state.phase, state.screen.status) {
            (Phase::Idle, _) | (_, None) => return,
            (Phase::Starting, Some(0)) => drop(state.screen.take()),
            (Phase::Starting, Some(status)) => {
                state.note(format!("CODE_EXEC_INIT_COMMANDS ended with status {status}."));
            }
            (_, Some(0)) => {}
            (_, Some(status)) => {
                state.note(format!("Exit status {status}"));
                state.advice.take().into_iter().for_each(|advice| state.note(advice));
            }
        }
        state.phase = Phase::Idle;
        // As at a keyboard, what was typed ahead and never read is the next command.
        let mut unread = [drain(slave), std::mem::take(&mut state.keys)].concat();
        unread.retain(|key| !matches!(key, 0 | 3 | 4));
        if !unread.trim_ascii().is_empty() {
            state.commands.push_back(String::from_utf8_lossy(&unread).into());
        }
    }
}

impl State {
    fn note(&mut self, text: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.push(text);
        }
    }
}

/// What can be read from one side of a terminal without waiting.
fn drain(side: &OwnedFd) -> Vec<u8> {
    let (mut all, mut buffer) = (Vec::new(), [0; 4096]);
    while all.len() < MAX_WAITING_INPUT
        && let Ok(len @ 1..) = rustix::io::read(side, &mut buffer)
    {
        all.extend(&buffer[..len]);
    }
    all
}
