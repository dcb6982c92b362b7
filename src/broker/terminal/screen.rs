//! A shell's output as plain text, and the signs in it that a command has ended or is asking something.

use vte::Perform;

use crate::text::capped::Capped;
use crate::text::screen::Screen;

/// The most characters that are held between two readings.
const CAPACITY: usize = 1 << 20;

pub struct ShellScreen {
    /// Only its last line can be redrawn, so that finished lines can be read at once.
    screen: Screen,
    text: Capped,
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

impl ShellScreen {
    pub fn new(key: String) -> Self {
        let (screen, text) = (Screen::new(1), Capped::new(CAPACITY));
        Self { screen, text, last: Default::default(), key, awaited: 0, status: None, printed: 0 }
    }

    /// All that has come since the last time.
    pub fn take(&mut self) -> Capped {
        self.screen.settle();
        self.last.1 = false;
        self.collect();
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
        let current = self.screen.current_line();
        let (line, is_closed) = if current.trim().is_empty() { (&self.last.0, self.last.1) } else { (&current, false) };
        let line = line.trim_end().to_lowercase();
        line.contains("y/n")
            || line.contains("yes/no")
            || line.ends_with([':', '?'])
            || (!is_closed && line.ends_with(['>', '$', '#']))
    }

    /// Takes the line that the screen has settled, if it has.
    fn collect(&mut self) {
        let settled = self.screen.take_settled();
        if settled.is_empty() {
            return;
        }
        // It is the terminal's driver that adds a carriage return to each line.
        let line = settled.trim_end_matches(['\r', '\n']);
        if !line.trim().is_empty() {
            self.last.0 = line.into();
        }
        self.last.1 = settled.ends_with('\n');
        self.text.push(line.as_bytes());
        if self.last.1 {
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
            // The prelude has ended. All before it was the shell's greeting and prompts.
            self.take();
        } else if *command == self.awaited.to_string().as_bytes() {
            self.status = self.status.or(String::from_utf8_lossy(status).parse().ok());
        }
    }
}
