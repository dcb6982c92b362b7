//! What a call has produced, within fixed bounds however much the guest sends.

use bytes::Bytes;

use super::Capped;
use crate::wire::{Report, Stream};

const MOST_PICTURES: usize = 20;
const MOST_PICTURE_BYTES: usize = 32 << 20;
const MOST_SHOWN: usize = 50;
const MOST_GUEST_NOTES: usize = 8;
const LONGEST_GUEST_NOTE: usize = 800;

pub struct Transcript {
    /// The most characters that a stream keeps.
    pub(super) limit: usize,
    pub stdout: Capped,
    pub stderr: Capped,
    /// Whether stderr goes into `stdout`, in the order written, as on a terminal.
    pub interleaved: bool,
    pub value: Capped,
    pub traceback: Capped,
    /// Unchecked: they may be any bytes.
    pub pictures: Vec<Bytes>,
    pub shown: Vec<Shown>,
    /// The blob and size of a [`Report::Payload`].
    pub payload: Option<(Bytes, Option<u64>)>,
    pub notes: Vec<String>,
    /// None while the call is running.
    pub outcome: Option<Outcome>,
}

/// A [`Report::Shown`].
pub struct Shown {
    /// How many pictures came before it.
    pub place: usize,
    pub text: Capped,
    pub html: Capped,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Returned,
    Exited(i32),
    Raised {
        name: String,
        message: String,
    },
    /// Ended by the server or by a fault. `name` is that of the nearest Python exception.
    Failed {
        name: &'static str,
        message: String,
    },
}

impl Outcome {
    pub fn is_error(&self) -> bool {
        !matches!(self, Self::Returned | Self::Exited(0))
    }
}

impl Transcript {
    pub fn new(limit: usize) -> Self {
        let [stdout, stderr, value, traceback] = std::array::from_fn(|_| Capped::new(limit));
        Self {
            limit,
            shown: Vec::new(),
            stdout,
            stderr,
            interleaved: false,
            value,
            traceback,
            pictures: Vec::new(),
            payload: None,
            notes: Vec::new(),
            outcome: None,
        }
    }

    /// Takes in a report that is part of a reply. False if it is of another kind.
    pub(super) fn record(&mut self, report: &Report, blob: &Bytes) -> bool {
        match report {
            Report::Output { stream: Stream::Stdout } => self.stdout.push(blob),
            Report::Output { stream: Stream::Stderr } if self.interleaved => self.stdout.push(blob),
            Report::Output { stream: Stream::Stderr } => self.stderr.push(blob),
            Report::Output { stream: Stream::Value } => self.value.push(blob),
            Report::Output { stream: Stream::Traceback } => self.traceback.push(blob),
            Report::Picture => {
                let held: usize = self.pictures.iter().map(Bytes::len).sum();
                if self.pictures.len() < MOST_PICTURES && held + blob.len() <= MOST_PICTURE_BYTES {
                    self.pictures.push(blob.clone());
                } else {
                    self.note(format!("Some pictures were left out: a reply holds at most {MOST_PICTURES}."));
                }
            }
            Report::Shown { text_len } if self.shown.len() < MOST_SHOWN => {
                let [text, html] = <[&[u8]; 2]>::from(blob.split_at(blob.len().min(*text_len))).map(|bytes| {
                    let mut capped = Capped::new(self.limit);
                    capped.push(bytes);
                    capped
                });
                self.shown.push(Shown { place: self.pictures.len(), text, html });
            }
            Report::Shown { .. } => self.note(format!("Some results were left out: a reply holds {MOST_SHOWN}.")),
            Report::Payload { size } => self.payload = Some((blob.clone(), *size)),
            Report::Note { text } if self.notes.len() < MOST_GUEST_NOTES => {
                self.note(text.chars().take(LONGEST_GUEST_NOTE).collect::<String>());
            }
            Report::Note { .. } => {}
            _ => return false,
        }
        true
    }

    pub fn note(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    pub(super) fn finish(&mut self, outcome: Outcome) {
        [&mut self.stdout, &mut self.stderr, &mut self.value, &mut self.traceback].into_iter().for_each(Capped::finish);
        self.outcome = Some(outcome);
    }

    /// All that has come since the last time.
    pub fn take(&mut self) -> Self {
        Self {
            limit: self.limit,
            shown: std::mem::take(&mut self.shown),
            stdout: self.stdout.take(),
            stderr: self.stderr.take(),
            interleaved: self.interleaved,
            value: self.value.take(),
            traceback: self.traceback.take(),
            pictures: std::mem::take(&mut self.pictures),
            payload: self.payload.take(),
            notes: std::mem::take(&mut self.notes),
            outcome: self.outcome.clone(),
        }
    }

    pub fn is_empty(&self) -> bool {
        let streams = [&self.stdout, &self.stderr, &self.value, &self.traceback];
        self.notes.is_empty() && self.pictures.is_empty() && streams.iter().all(|stream| stream.chars() == 0)
    }
}
