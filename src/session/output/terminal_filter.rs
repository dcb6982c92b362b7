//! Turns what code prints to one stream into the plain text that a terminal would show, by applying carriage returns
//! and escape codes. `transcript.rs` and `timeline.rs` each have a filter for stdout and one for stderr.

use crate::text::capped::Utf8Decoder;
use crate::text::screen::Screen;

/// How many lines a progress display can go back to redraw.
const MAX_REDRAWN_LINES: usize = 50;

pub struct TerminalFilter {
    decoder: Utf8Decoder,
    parser: vte::Parser,
    screen: Screen,
}

impl TerminalFilter {
    pub fn new() -> Self {
        Self { decoder: Utf8Decoder::default(), parser: vte::Parser::new(), screen: Screen::new(MAX_REDRAWN_LINES) }
    }

    /// Takes UTF-8 that may be split anywhere. Returns the text that can no longer be redrawn.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        for piece in self.decoder.decode(bytes).split_inclusive('\n') {
            match piece.strip_suffix('\n') {
                None => self.parser.advance(&mut self.screen, piece.as_bytes()),
                Some(line) => {
                    self.parser.advance(&mut self.screen, line.as_bytes());
                    vte::Perform::execute(&mut self.screen, b'\n');
                    // Binary data can open an escape code that never closes, and would hide all that follows.
                    self.parser = vte::Parser::new();
                }
            }
        }
        self.screen.take_settled()
    }

    /// Returns the text that can still be redrawn, without taking it.
    pub fn peek(&self) -> String {
        self.screen.unsettled()
    }

    /// Takes all the text so far, which then cannot be redrawn. A character that is cut in two stays, to be completed.
    pub fn flush(&mut self) -> String {
        self.screen.settle();
        self.screen.take_settled()
    }

    /// Takes all the remaining text, at the end of the stream.
    pub fn finish(&mut self) -> String {
        self.flush() + self.decoder.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_without_redraws_is_unchanged_in_any_pieces() {
        let mut rng = fastrand::Rng::with_seed(7);
        let long = "x".repeat(3000);
        let alphabet = ["a", "\n", "\r\n", "\t", "\0", "\x0c", "\u{85}", "\x7f", "é", "🐍", &long];
        for _ in 0..300 {
            let text: String = (0..rng.usize(..200)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let mut filter = TerminalFilter::new();
            let shown: String = text.as_bytes().chunks(rng.usize(1..5000)).map(|piece| filter.push(piece)).collect();
            assert_eq!(shown + &filter.finish(), text);
        }
    }
}
