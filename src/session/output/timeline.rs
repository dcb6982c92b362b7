//! Records what a call prints and shows in the order in which it does so, for the console. A transcript alone keeps
//! stdout, stderr and pictures apart.

use serde::Serialize;

use super::terminal_filter::TerminalFilter;
use super::transcript::Transcript;
use crate::text::capped::CappedText;
use crate::wire::Stream;

const MAX_PIECES: usize = 500;

pub struct Timeline {
    pieces: Vec<TimelinePiece>,
    /// How many more bytes of text may go into pieces.
    bytes_left: usize,
    /// The text for which there was no room.
    overflow: CappedText,
    /// The stream that was written last. Only that stream's lines can still be redrawn.
    current: Stream,
    redrawable: Box<[TerminalFilter; 2]>,
}

/// A run of text on one stream, or a picture. The console receives these as JSON.
#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum TimelinePiece {
    Stdout {
        text: String,
    },
    Stderr {
        text: String,
    },
    /// `number` is the picture's index in [`Transcript::pictures`].
    Picture {
        number: usize,
    },
}

/// Adds `more` to the last piece if that piece is of the same stream, and otherwise as a new piece.
fn extend(pieces: &mut Vec<TimelinePiece>, stream: Stream, more: String) {
    match (pieces.last_mut(), stream) {
        _ if more.is_empty() => {}
        (Some(TimelinePiece::Stdout { text }), Stream::Stdout)
        | (Some(TimelinePiece::Stderr { text }), Stream::Stderr) => *text += &more,
        (_, Stream::Stderr) => pieces.push(TimelinePiece::Stderr { text: more }),
        _ => pieces.push(TimelinePiece::Stdout { text: more }),
    }
}

impl Timeline {
    /// Makes a timeline that begins with the output of `earlier`, which must come from [`Transcript::take`].
    pub fn after(earlier: &Transcript) -> Self {
        let mut timeline = Self {
            pieces: Vec::new(),
            bytes_left: earlier.limit,
            overflow: CappedText::new(earlier.limit),
            current: Stream::Stdout,
            redrawable: Box::new([TerminalFilter::new(), TerminalFilter::new()]),
        };
        timeline.print(Stream::Stdout, earlier.stdout.render(usize::MAX).as_bytes());
        timeline.print(Stream::Stderr, earlier.stderr.render(usize::MAX).as_bytes());
        (0..earlier.pictures.len()).for_each(|number| timeline.add_picture(number));
        timeline
    }

    pub fn print(&mut self, stream: Stream, bytes: &[u8]) {
        if stream != self.current && !bytes.is_empty() {
            self.flush_current_stream();
            self.current = stream;
        }
        let final_text = self.redrawable[usize::from(stream == Stream::Stderr)].push(bytes);
        self.add_text(final_text);
    }

    pub fn add_picture(&mut self, number: usize) {
        self.flush_current_stream();
        self.pieces.push(TimelinePiece::Picture { number });
    }

    fn flush_current_stream(&mut self) {
        let text = self.redrawable[usize::from(self.current == Stream::Stderr)].flush();
        self.add_text(text);
    }

    fn add_text(&mut self, mut text: String) {
        let has_room = self.pieces.len() < MAX_PIECES && self.overflow.chars() == 0;
        let overflow = text.split_off(text.floor_char_boundary(if has_room { self.bytes_left } else { 0 }));
        self.bytes_left -= text.len();
        extend(&mut self.pieces, self.current, text);
        self.overflow.push(overflow.as_bytes());
    }

    /// Returns all the pieces so far. The middle of a long output is cut.
    pub fn pieces(&self) -> Vec<TimelinePiece> {
        let mut pieces = self.pieces.clone();
        extend(&mut pieces, Stream::Stdout, self.overflow.render(usize::MAX));
        extend(&mut pieces, self.current, self.redrawable[usize::from(self.current == Stream::Stderr)].peek());
        pieces
    }
}
