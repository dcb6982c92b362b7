//! Output that was taken for a reply which does not show it, on its way back to wait for the next.

use bytes::Bytes;

use super::{Session, Transcript};

#[derive(Default)]
pub struct Unheard {
    stdout: String,
    stderr: String,
    pictures: Vec<Bytes>,
    notes: Vec<String>,
}

impl Unheard {
    pub fn with_notes(self, notes: Vec<String>) -> Self {
        Self { notes, ..self }
    }

    /// The reply that shows its notes is not to the call that they are about.
    pub fn of_a_transfer(mut self) -> Self {
        self.notes.iter_mut().for_each(|note| *note = note.replace("This call", "The transfer of a file"));
        self
    }
}

impl From<&Transcript> for Unheard {
    /// The transcript must be one that was taken.
    fn from(transcript: &Transcript) -> Self {
        Self {
            stdout: transcript.stdout.render(usize::MAX),
            stderr: transcript.stderr.render(usize::MAX),
            pictures: transcript.pictures.clone(),
            notes: transcript.notes.clone(),
        }
    }
}

impl Session {
    pub fn put_back(&self, Unheard { stdout, stderr, pictures, notes }: Unheard) {
        let mut unread = self.unread.lock();
        unread.stdout.push(stdout.as_bytes());
        unread.stderr.push(stderr.as_bytes());
        pictures.iter().for_each(|picture| unread.add_picture(picture));
        notes.into_iter().for_each(|note| unread.note(note));
    }
}
