//! Turns a shell's terminal output into plain text, and detects in it that a command has ended or is asking a question.
//! shell.rs feeds the output in through a `vte` parser.

use vte::Perform;

use crate::text::capped::CappedText;
use crate::text::screen::Screen;

/// The most characters that are held between two reads.
const MAX_UNREAD_CHARS: usize = 1 << 20;

pub struct ShellScreen {
    /// A screen of one line: only the last line can be redrawn, so that finished lines can be read at once.
    screen: Screen,
    /// The finished lines that have not been taken.
    text: CappedText,
    /// The last finished line that was not blank.
    last_line: String,
    /// Whether a newline ended the last finished line.
    ended_with_newline: bool,
    /// The first parameter of the escape code by which the shell says that a command has ended.
    key: String,
    /// The number of the command whose end is awaited.
    pub awaited_command: u64,
    /// The awaited command's exit status, once it has ended.
    pub status: Option<i32>,
    /// How many characters have been printed in all.
    pub printed: u64,
}

impl ShellScreen {
    pub fn new(key: String) -> Self {
        let (screen, text) = (Screen::new(1), CappedText::new(MAX_UNREAD_CHARS));
        Self {
            screen,
            text,
            last_line: String::new(),
            ended_with_newline: false,
            key,
            awaited_command: 0,
            status: None,
            printed: 0,
        }
    }

    /// Takes all the unread text.
    pub fn take(&mut self) -> CappedText {
        self.screen.settle();
        self.ended_with_newline = false;
        self.collect();
        self.text.take()
    }

    /// Takes the unread text except for the last line, which may yet be overwritten.
    pub fn take_lines(&mut self) -> CappedText {
        self.text.take()
    }

    /// Keeps the last finished line from counting as a question, since input has been sent.
    pub fn forget_question(&mut self) {
        self.last_line.clear();
    }

    /// Whether the output ends as a question or a prompt does.
    pub fn ends_with_question(&self) -> bool {
        let current = self.screen.current_line();
        let (line, is_closed) =
            if current.trim().is_empty() { (&self.last_line, self.ended_with_newline) } else { (&current, false) };
        let line = line.trim_end().to_lowercase();
        line.contains("y/n")
            || line.contains("yes/no")
            || line.ends_with([':', '?'])
            || (!is_closed && line.ends_with(['>', '$', '#']))
    }

    /// Moves the line that the screen has finished, if there is one, to `text`.
    fn collect(&mut self) {
        let settled = self.screen.take_settled();
        if settled.is_empty() {
            return;
        }
        // The terminal's driver adds a carriage return to each line.
        let line = settled.trim_end_matches(['\r', '\n']);
        if !line.trim().is_empty() {
            self.last_line = line.into();
        }
        self.ended_with_newline = settled.ends_with('\n');
        self.text.push(line.as_bytes());
        if self.ended_with_newline {
            self.text.push(b"\n");
        }
    }
}

impl Perform for ShellScreen {
    fn print(&mut self, character: char) {
        self.screen.print(character);
        self.printed += 1;
        self.collect();
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\t' => self.print('\t'),
            b'\n' | b'\r' | 0x08 => self.screen.execute(control),
            _ => {}
        }
        self.collect();
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, intermediates: &[u8], ignore: bool, action: char) {
        self.screen.csi_dispatch(parameters, intermediates, ignore, action);
    }

    fn osc_dispatch(&mut self, parameters: &[&[u8]], _: bool) {
        let [key, command, status] = parameters else { return };
        if *key != self.key.as_bytes() {
            return;
        }
        if *command == b"0" {
            // prelude.sh has ended. All earlier output was the shell's banner and prompts, and is dropped.
            self.take();
        } else if *command == self.awaited_command.to_string().as_bytes() {
            self.status = self.status.or(String::from_utf8_lossy(status).parse().ok());
        }
    }
}
