//! What a call prints and shows, in the order in which it does so.

use serde::Serialize;

use super::printed::Printed;
use super::transcript::Transcript;
use crate::text::capped::Capped;
use crate::wire::Stream;

const MAX_PIECES: usize = 500;

pub struct Timeline {
    pieces: Vec<Piece>,
    /// How many more bytes of text may go into pieces.
    room: usize,
    /// The text for which there was no room.
    rest: Capped,
    /// The stream that was written last. Only its lines can still be redrawn.
    current: Stream,
    redrawable: Box<[Printed; 2]>,
}

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Piece {
    Stdout {
        text: String,
    },
    Stderr {
        text: String,
    },
    /// By its place among the transcript's.
    Picture {
        number: usize,
    },
}

/// Adds `text` to the last piece if that is of the same stream.
fn extend(pieces: &mut Vec<Piece>, stream: Stream, more: String) {
    match (pieces.last_mut(), stream) {
        _ if more.is_empty() => {}
        (Some(Piece::Stdout { text }), Stream::Stdout) | (Some(Piece::Stderr { text }), Stream::Stderr) => {
            *text += &more
        }
        (_, Stream::Stderr) => pieces.push(Piece::Stderr { text: more }),
        _ => pieces.push(Piece::Stdout { text: more }),
    }
}

impl Timeline {
    /// It begins with `earlier`, which must be a transcript that was taken.
    pub fn after(earlier: &Transcript) -> Self {
        let mut timeline = Self {
            pieces: Vec::new(),
            room: earlier.limit,
            rest: Capped::new(earlier.limit),
            current: Stream::Stdout,
            redrawable: Box::new([Printed::new(), Printed::new()]),
        };
        timeline.print(Stream::Stdout, earlier.stdout.render(usize::MAX).as_bytes());
        timeline.print(Stream::Stderr, earlier.stderr.render(usize::MAX).as_bytes());
        (0..earlier.pictures.len()).for_each(|number| timeline.add_picture(number));
        timeline
    }

    pub fn print(&mut self, stream: Stream, bytes: &[u8]) {
        if stream != self.current && !bytes.is_empty() {
            self.settle();
            self.current = stream;
        }
        let settled = self.redrawable[usize::from(stream == Stream::Stderr)].push(bytes);
        self.keep(settled);
    }

    pub fn add_picture(&mut self, number: usize) {
        self.settle();
        self.pieces.push(Piece::Picture { number });
    }

    fn settle(&mut self) {
        let text = self.redrawable[usize::from(self.current == Stream::Stderr)].settle();
        self.keep(text);
    }

    fn keep(&mut self, mut text: String) {
        let has_room = self.pieces.len() < MAX_PIECES && self.rest.chars() == 0;
        let rest = text.split_off(text.floor_char_boundary(if has_room { self.room } else { 0 }));
        self.room -= text.len();
        extend(&mut self.pieces, self.current, text);
        self.rest.push(rest.as_bytes());
    }

    /// All so far. Of a long output, the middle is cut.
    pub fn pieces(&self) -> Vec<Piece> {
        let mut pieces = self.pieces.clone();
        extend(&mut pieces, Stream::Stdout, self.rest.render(usize::MAX));
        extend(&mut pieces, self.current, self.redrawable[usize::from(self.current == Stream::Stderr)].peek());
        pieces
    }
}
