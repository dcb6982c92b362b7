//! Puts undelivered output back into a session, for its next reply.
//!
//! A call's transcript begins with the session's unread output. The tools and the HTTP routes return that output here
//! when the call's reply does not show it, as after a cancellation or a file transfer.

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
    /// `transcript` must come from [`Transcript::take`], so that its last lines are in its streams.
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
    /// Adds the output to the session's unread output.
    pub fn requeue(&self, RequeuedOutput { stdout, stderr, pictures, notes }: RequeuedOutput) {
        let mut unread = self.unread.lock();
        unread.stdout.push(stdout.as_bytes());
        unread.stderr.push(stderr.as_bytes());
        pictures.iter().for_each(|picture| unread.add_picture(picture));
        notes.into_iter().for_each(|note| unread.note(note));
    }
}

impl SessionGuard {
    /// Runs a call for someone who is not the session's MCP client, such as the console. The output and the notes are
    /// kept for the client's next reply, even if this future is dropped. Those notes name the call as `subject`.
    pub async fn run_and_keep_output(&self, call: Call, subject: &'static str) -> anyhow::Result<Transcript> {
        let (call, session) = (self.submit(call)?, Self::new(Arc::clone(self)));
        let ended = tokio::spawn(async move {
            call.ended().await;
            let transcript = call.transcript.lock().take();
            let notes = transcript.notes.iter().map(|note| note.clone().with_subject(subject)).collect();
            session.requeue(RequeuedOutput::from(&transcript).with_notes(notes));
            transcript
        });
        Ok(ended.await?)
    }
}
