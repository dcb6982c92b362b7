//! Keeps the whole output of a call until the call ends. If the reply has to be cut, the interpreter
//! (`exec/interpreter.rs`) has this text written to a file in the session.

use super::note::Note;
use crate::wire::Stream;

/// Past this many bytes, only the reply's own tail shows how the output ended.
const MAX_FULL_OUTPUT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct FullOutput {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// The value or the traceback.
    result: Vec<u8>,
    is_truncated: bool,
}

impl FullOutput {
    pub fn add(&mut self, stream: Stream, bytes: &[u8]) {
        let room = MAX_FULL_OUTPUT_BYTES - (self.stdout.len() + self.stderr.len() + self.result.len());
        let part = match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
            Stream::Value | Stream::Traceback => &mut self.result,
        };
        part.extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.is_truncated |= bytes.len() > room;
    }

    /// The note for the reply, once the text is in the file at `path`.
    pub fn note_on_file(&self, path: &str) -> Note {
        Note::OutputKept { path: path.into(), limit_bytes: self.is_truncated.then_some(MAX_FULL_OUTPUT_BYTES) }
    }

    /// Returns the output, laid out as in a reply, or `None` if it has at most `limit` characters.
    pub fn text_if_over(&self, limit: usize) -> Option<String> {
        let parts = [&self.stdout, &self.stderr, &self.result].map(|part| String::from_utf8_lossy(part));
        if parts.iter().map(|part| part.chars().count()).sum::<usize>() <= limit {
            return None;
        }
        let mut text = String::new();
        for (heading, part) in ["", "[stderr]\n", ""].into_iter().zip(parts).filter(|(_, part)| !part.is_empty()) {
            if !text.is_empty() && !text.ends_with('\n') {
                text.push('\n');
            }
            text.push_str(heading);
            text.push_str(&part);
        }
        Some(text)
    }
}
