//! Output that was taken for a reply which does not show it, on its way back to wait for the next.

use std::sync::Arc;

use bytes::Bytes;

use super::note::Note;
use super::transcript::Transcript;
use crate::session::exec::call::Call;
use crate::session::lifecycle::session::{Session, SessionGuard};

#[derive(Default)]
pub struct RequeuedOutput {
    stdout: String,
    stderr: String,
    pictures: Vec<Bytes>,
    notes: Vec<Note>,
}

impl RequeuedOutput {
    pub fn with_notes(self, notes: Vec<Note>) -> Self {
        Self { notes, ..self }
    }
}

impl From<&Transcript> for RequeuedOutput {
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
    pub fn requeue(&self, RequeuedOutput { stdout, stderr, pictures, notes }: RequeuedOutput) {
        let mut unread = self.unread.lock();
        unread.stdout.push(stdout.as_bytes());
        unread.stderr.push(stderr.as_bytes());
        pictures.iter().for_each(|picture| unread.add_picture(picture));
        notes.into_iter().for_each(|note| unread.note(note));
    }
}

impl SessionGuard {
    /// Runs a call for someone who is not the session's client. What the session had to tell is kept for its next
    /// reply, also if this is dropped. There `subject` stands for the call.
    pub async fn run_aside(&self, call: Call, subject: &'static str) -> anyhow::Result<Transcript> {
        let (call, session) = (self.submit(call)?, Self::new(Arc::clone(self)));
        let ended = tokio::spawn(async move {
            call.ended().await;
            let transcript = call.transcript.lock().take();
            let notes = transcript.notes.iter().map(|note| note.clone().about(subject)).collect();
            session.requeue(RequeuedOutput::from(&transcript).with_notes(notes));
            transcript
        });
        Ok(ended.await?)
    }
}
