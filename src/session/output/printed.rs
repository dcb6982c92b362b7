//! What code prints to one stream, on its way to becoming plain text.

use crate::text::capped::Decoder;
use crate::text::screen::Screen;

/// How many lines a progress display can go back to redraw.
const HEIGHT: usize = 50;

pub struct Printed {
    decoder: Decoder,
    parser: vte::Parser,
    screen: Screen,
}

impl Printed {
    pub fn new() -> Self {
        Self { decoder: Decoder::default(), parser: vte::Parser::new(), screen: Screen::new(HEIGHT) }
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

    /// The text that can still be redrawn, as it stands.
    pub fn peek(&self) -> String {
        self.screen.unsettled()
    }

    /// The rest of the text so far. A character that is cut in two stays, to be completed.
    pub fn settle(&mut self) -> String {
        self.screen.settle();
        self.screen.take_settled()
    }

    /// The rest of the text, at the end of the stream.
    pub fn finish(&mut self) -> String {
        self.settle() + self.decoder.finish()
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
            let mut printed = Printed::new();
            let shown: String = text.as_bytes().chunks(rng.usize(1..5000)).map(|piece| printed.push(piece)).collect();
            assert_eq!(shown + &printed.finish(), text);
        }
    }
}
