//! Applies carriage returns and escape codes as a terminal would, and leaves the plain text that the terminal would
//! show. `session/output/terminal_filter.rs` and `broker/terminal/screen.rs` feed a [`Screen`] through a `vte` parser.
//!
//! Text is *settled* once the cursor can no longer reach it, so that it cannot change.

use std::collections::VecDeque;

/// A line that grows longer than this is settled, and can no longer be overwritten from its start.
const MAX_LINE_CHARS: usize = 4096;
/// The most blanks that a move of the cursor adds. Without a limit, a few bytes could become thousands.
const MAX_GAP_CHARS: usize = 32;

pub struct Screen {
    /// How many lines can still be redrawn.
    height: usize,
    /// The lines that can still change. There is always at least one, and all but the last have ended.
    lines: VecDeque<Line>,
    row: usize,
    column: usize,
    /// Whether the last thing that came was a carriage return.
    is_after_carriage_return: bool,
    /// Text that can no longer change.
    settled: String,
}

#[derive(Default)]
struct Line {
    characters: Vec<char>,
    /// The line's ending as it was written, since CSV and mail end their lines with `\r\n` on purpose.
    ending: &'static str,
}

impl Screen {
    pub fn new(height: usize) -> Self {
        let lines = VecDeque::from([Line::default()]);
        Self { height, lines, row: 0, column: 0, is_after_carriage_return: false, settled: String::new() }
    }

    /// Returns the text that has settled since the last call.
    pub fn take_settled(&mut self) -> String {
        std::mem::take(&mut self.settled)
    }

    /// Settles all the text.
    pub fn settle(&mut self) {
        for line in std::mem::replace(&mut self.lines, VecDeque::from([Line::default()])) {
            self.settle_line(line);
        }
        (self.row, self.column) = (0, 0);
    }

    /// The text that can still change.
    pub fn unsettled(&self) -> String {
        self.lines.iter().flat_map(|line| line.characters.iter().copied().chain(line.ending.chars())).collect()
    }

    /// The text of the line that the cursor is on.
    pub fn current_line(&self) -> String {
        String::from_iter(&self.lines[self.row].characters)
    }

    fn settle_line(&mut self, line: Line) {
        self.settled.extend(line.characters);
        self.settled.push_str(line.ending);
    }

    fn begin_next_line(&mut self) {
        if self.row + 1 == self.lines.len() {
            self.lines[self.row].ending = if self.is_after_carriage_return { "\r\n" } else { "\n" };
            self.lines.push_back(Line::default());
        }
        (self.row, self.column) = (self.row + 1, 0);
        if self.lines.len() > self.height
            && let Some(oldest) = self.lines.pop_front()
        {
            self.settle_line(oldest);
            self.row -= 1;
        }
    }
}

impl vte::Perform for Screen {
    fn print(&mut self, character: char) {
        if self.column >= MAX_LINE_CHARS {
            self.settle();
        }
        let line = &mut self.lines[self.row].characters;
        self.column = self.column.min(line.len() + MAX_GAP_CHARS);
        if line.len() <= self.column {
            line.resize(self.column + 1, ' ');
        }
        line[self.column] = character;
        self.column += 1;
        self.is_after_carriage_return = false;
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\n' => self.begin_next_line(),
            b'\r' => self.column = 0,
            0x08 => self.column = self.column.saturating_sub(1),
            _ => self.print(control.into()),
        }
        self.is_after_carriage_return = control == b'\r';
    }

    /// Handles the codes that move the cursor or erase text. Clearing the whole screen is left out on purpose: a person
    /// can scroll back, and a model could not.
    fn csi_dispatch(&mut self, parameters: &vte::Params, _: &[u8], _: bool, action: char) {
        let number = usize::from(parameters.iter().next().map_or(0, |parameter| parameter[0])).min(MAX_LINE_CHARS);
        let steps = number.max(1);
        let (up, down) = (self.row.saturating_sub(steps), (self.row + steps).min(self.lines.len() - 1));
        match (action, number) {
            ('A', _) => self.row = up,
            ('B', _) => self.row = down,
            ('C', _) => self.column += steps,
            ('D', _) => self.column = self.column.saturating_sub(steps),
            ('E', _) => (self.row, self.column) = (down, 0),
            ('F', _) => (self.row, self.column) = (up, 0),
            ('G', _) => self.column = steps - 1,
            ('K', 0) => self.lines[self.row].characters.truncate(self.column),
            ('K', 2) => self.lines[self.row].characters.clear(),
            ('J', 0) => {
                self.lines.truncate(self.row + 1);
                self.lines[self.row].characters.truncate(self.column);
                self.lines[self.row].ending = "";
            }
            _ => {}
        }
    }
}
