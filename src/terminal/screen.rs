//! Turns a terminal's output into plain text, as a screen that can only edit its last line would show it.

use crate::session::Capped;

/// The most characters that are held between two readings.
const CAPACITY: usize = 1 << 20;
/// A longer line can no longer be overwritten from its start.
const LONGEST_LINE: usize = 4096;

pub struct Screen {
    text: Capped,
    line: Vec<char>,
    column: usize,
    /// The last line that was not blank, and whether a newline ended it.
    last: (String, bool),
    /// The first parameter of the escape code by which the shell says that a command has ended.
    key: String,
    /// The command whose end is awaited, and its status once that has come.
    pub awaited: u64,
    pub status: Option<i32>,
    /// How many characters have come in all.
    pub printed: u64,
}

impl Screen {
    pub fn new(key: String) -> Self {
        let text = Capped::new(CAPACITY);
        Self { text, line: Vec::new(), column: 0, last: Default::default(), key, awaited: 0, status: None, printed: 0 }
    }

    /// All that has come since the last time.
    pub fn take(&mut self) -> Capped {
        self.commit(false);
        self.text.take()
    }

    /// The same without the last line, which may yet be overwritten.
    pub fn take_lines(&mut self) -> Capped {
        self.text.take()
    }

    pub fn forget_question(&mut self) {
        self.last.0.clear();
    }

    /// Whether the output ends as a question or a prompt does.
    pub fn ends_with_question(&self) -> bool {
        let current = String::from_iter(&self.line);
        let (line, is_closed) = if current.trim().is_empty() { (&self.last.0, self.last.1) } else { (&current, false) };
        let line = line.trim_end().to_lowercase();
        line.contains("y/n")
            || line.contains("yes/no")
            || line.ends_with([':', '?'])
            || (!is_closed && line.ends_with(['>', '$', '#']))
    }

    fn commit(&mut self, newline: bool) {
        let mut line = String::from_iter(self.line.drain(..));
        if !line.trim().is_empty() {
            self.last.0.clone_from(&line);
        }
        self.last.1 = newline;
        line.extend(newline.then_some('\n'));
        self.text.push(line.as_bytes());
        self.column = 0;
    }
}

impl vte::Perform for Screen {
    fn print(&mut self, character: char) {
        if self.column >= LONGEST_LINE {
            self.commit(false);
        }
        if self.line.len() <= self.column {
            self.line.resize(self.column + 1, ' ');
        }
        self.line[self.column] = character;
        self.column += 1;
        self.printed += 1;
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\n' => self.commit(true),
            b'\r' => self.column = 0,
            b'\t' => self.print('\t'),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, _: &[u8], _: bool, action: char) {
        let number = usize::from(parameters.iter().next().map_or(0, |parameter| parameter[0])).min(LONGEST_LINE);
        match (action, number) {
            ('K', 0) => self.line.truncate(self.column),
            ('K', 2) => self.line.clear(),
            ('G', _) => self.column = number.saturating_sub(1),
            ('C', _) => self.column += number.max(1),
            ('D', _) => self.column = self.column.saturating_sub(number.max(1)),
            _ => {}
        }
    }

    fn osc_dispatch(&mut self, parameters: &[&[u8]], _: bool) {
        let [key, command, status] = parameters else { return };
        if *key != self.key.as_bytes() {
            return;
        }
        if *command == b"0" {
            // The prelude has ended. All before it was the shell's greeting and prompts.
            self.take();
        } else if *command == self.awaited.to_string().as_bytes() {
            self.status = self.status.or(String::from_utf8_lossy(status).parse().ok());
        }
    }
}
