//! What a call has produced, within fixed bounds however much the guest sends.

use bytes::Bytes;

use super::full_output::FullOutput;
use super::note::Note;
use super::printed::Printed;
use super::timeline::Timeline;
use crate::text::capped::{Capped, append};
use crate::wire::{MAX_OUTPUT, Report, Stream};

const MAX_PICTURES: usize = 20;
const MAX_PICTURE_BYTES: usize = 32 << 20;
const MAX_SHOWN: usize = 50;
const MAX_WRITTEN: usize = 12;
const MAX_PATH: usize = 1024;
const MAX_GUEST_NOTES: usize = 8;
const MAX_GUEST_NOTE: usize = 800;

pub struct Transcript {
    /// The most characters that a stream keeps.
    pub limit: usize,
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
    pub payload_path: Option<String>,
    pub notes: Vec<Note>,
    /// The paths of the files that the call wrote, as the guest claims them.
    pub written: Vec<String>,
    /// None while the call is running.
    pub outcome: Option<Outcome>,
    /// How many bytes have been printed, redrawn ones included.
    pub printed_bytes: usize,
    /// The last lines of stdout and of stderr. They join those when they can no longer be redrawn.
    pub redrawable: Box<[Printed; 2]>,
    /// For a call whose output is to be kept whole. Unlike the rest, it stays when the transcript is taken.
    pub full_output: Option<FullOutput>,
    /// For a reader who wants text and pictures in their order. This stays too.
    pub timeline: Option<Timeline>,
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
    /// Ended by the server or by a fault, and not by the code.
    Failed {
        fault: Fault,
        message: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Timeout,
    /// By the client, or by a signal on the command line.
    Interrupted,
    OutOfMemory,
    /// The call never began, as its session could not be had or was busy.
    NotRun,
    Other,
}

impl Outcome {
    pub fn failed(fault: Fault, message: impl Into<String>) -> Self {
        Self::Failed { fault, message: message.into() }
    }

    /// What must be said of it, beyond a value or a traceback.
    pub fn words(&self) -> Option<String> {
        match self {
            Self::Failed { message, .. } => Some(message.clone()),
            Self::Exited(status) if *status != 0 => {
                Some(format!("SystemExit: exit status {status}. The session goes on."))
            }
            _ => None,
        }
    }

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
            payload_path: None,
            notes: Vec::new(),
            written: Vec::new(),
            outcome: None,
            printed_bytes: 0,
            redrawable: Box::new([Printed::new(), Printed::new()]),
            full_output: None,
            timeline: None,
        }
    }

    /// Takes in a report that is part of a reply. False if it is of another kind.
    pub fn record(&mut self, report: &Report, blob: &Bytes) -> bool {
        match report {
            Report::Output { .. } if blob.len() > MAX_OUTPUT => return false,
            Report::Output { stream: Stream::Stderr } if self.interleaved => self.print(Stream::Stdout, blob),
            Report::Output { stream: stream @ (Stream::Stdout | Stream::Stderr) } => self.print(*stream, blob),
            Report::Output { stream } => self.add(*stream, blob),
            Report::Picture => self.add_picture(blob),
            Report::Shown { text_len } if self.shown.len() < MAX_SHOWN => {
                let [text, html] = <[&[u8]; 2]>::from(blob.split_at(blob.len().min(*text_len))).map(|bytes| {
                    let mut capped = Capped::new(self.limit);
                    capped.push(bytes);
                    capped
                });
                self.shown.push(Shown { place: self.pictures.len(), text, html });
            }
            Report::Shown { .. } => self.note(Note::TooManyResults { limit: MAX_SHOWN }),
            Report::Payload { size, path } => {
                self.payload = Some((blob.clone(), *size));
                self.payload_path = path.clone().filter(|path| path.len() <= MAX_PATH);
            }
            Report::Note { text } if self.notes.len() < MAX_GUEST_NOTES => {
                self.note(format!("{text:.MAX_GUEST_NOTE$}"));
            }
            Report::FilesWritten { text, paths } if self.notes.len() < MAX_GUEST_NOTES => {
                let list = format!("{text:.MAX_GUEST_NOTE$}");
                self.written = paths.iter().filter(|path| path.len() <= MAX_PATH).take(MAX_WRITTEN).cloned().collect();
                self.note(Note::FilesWritten { list, how_to_get: None });
            }
            Report::Note { .. } | Report::FilesWritten { .. } | Report::Importing { .. } => {}
            _ => return false,
        }
        true
    }

    pub fn add_picture(&mut self, picture: &Bytes) {
        let held: usize = self.pictures.iter().map(Bytes::len).sum();
        if self.pictures.len() < MAX_PICTURES && held + picture.len() <= MAX_PICTURE_BYTES {
            self.timeline.iter_mut().for_each(|timeline| timeline.add_picture(self.pictures.len()));
            self.pictures.push(picture.clone());
        } else {
            self.note(Note::TooManyPictures { limit: MAX_PICTURES });
        }
    }

    fn print(&mut self, stream: Stream, bytes: &[u8]) {
        self.printed_bytes += bytes.len();
        self.timeline.iter_mut().for_each(|timeline| timeline.print(stream, bytes));
        let [stdout, stderr] = &mut *self.redrawable;
        let settled = if stream == Stream::Stdout { stdout.push(bytes) } else { stderr.push(bytes) };
        self.add(stream, settled.as_bytes());
    }

    /// Moves the text that `rest` takes from each [`Printed`] to its stream.
    fn settle(&mut self, rest: fn(&mut Printed) -> String) {
        let [stdout, stderr] = self.redrawable.each_mut().map(rest);
        self.add(Stream::Stdout, stdout.as_bytes());
        self.add(Stream::Stderr, stderr.as_bytes());
    }

    fn add(&mut self, stream: Stream, text: &[u8]) {
        match stream {
            Stream::Stdout => self.stdout.push(text),
            Stream::Stderr => self.stderr.push(text),
            Stream::Value => self.value.push(text),
            Stream::Traceback => self.traceback.push(text),
        }
        if let Some(full_output) = &mut self.full_output {
            full_output.add(stream, text);
        }
    }

    /// The archive, once the call's code has ended.
    pub fn take_full_output(&mut self) -> Option<FullOutput> {
        self.settle(Printed::finish);
        self.full_output.take()
    }

    /// Adds a note, unless the transcript has one with the same text.
    pub fn note(&mut self, note: impl Into<Note>) {
        let note = note.into();
        if !self.notes.iter().any(|other| other.to_string() == note.to_string()) {
            self.notes.push(note);
        }
    }

    /// Takes the notes out, as text.
    pub fn take_notes(&mut self) -> Vec<String> {
        self.notes.drain(..).map(|note| note.to_string()).collect()
    }

    pub fn finish(&mut self, outcome: Outcome) {
        self.take_full_output();
        self.value.finish();
        self.traceback.finish();
        self.outcome = Some(outcome);
    }

    /// All that has come since the last time.
    pub fn take(&mut self) -> Self {
        self.settle(Printed::settle);
        Self {
            shown: std::mem::take(&mut self.shown),
            stdout: self.stdout.take(),
            stderr: self.stderr.take(),
            interleaved: self.interleaved,
            value: self.value.take(),
            traceback: self.traceback.take(),
            pictures: std::mem::take(&mut self.pictures),
            payload: self.payload.take(),
            payload_path: self.payload_path.take(),
            notes: std::mem::take(&mut self.notes),
            written: std::mem::take(&mut self.written),
            outcome: self.outcome.clone(),
            ..Self::new(self.limit)
        }
    }

    /// Stdout, stderr, the value or the traceback, and then the notes.
    pub fn render(&self, budget: usize) -> String {
        let Self { stdout, stderr, value, traceback, notes, outcome, .. } = self;
        let [mut text, stderr, value, traceback] = Capped::render_together([stdout, stderr, value, traceback], budget);
        if !stderr.is_empty() {
            append(&mut text, &format!("[stderr]\n{stderr}"));
        }
        append(&mut text, &value);
        append(&mut text, &traceback);
        let ending = outcome.as_ref().and_then(Outcome::words);
        for note in ending.into_iter().chain(notes.iter().map(Note::to_string)) {
            append(&mut text, &format!("[{note}]"));
        }
        text
    }

    /// Roughly how much memory it takes.
    pub fn bytes_held(&self) -> usize {
        let streams = [&self.stdout, &self.stderr, &self.value, &self.traceback];
        let text: usize = streams.iter().map(|stream| stream.bytes_held()).sum();
        2 * text + self.pictures.iter().map(Bytes::len).sum::<usize>()
    }

    /// Ask this of a transcript that was taken: only then are its last lines in its streams.
    pub fn is_empty(&self) -> bool {
        let streams = [&self.stdout, &self.stderr, &self.value, &self.traceback];
        self.notes.is_empty() && self.pictures.is_empty() && streams.iter().all(|stream| stream.chars() == 0)
    }
}
