//! Moves a session's unread output into the store when the session goes to sleep, and back when it wakes.
//! `runner/sleep.rs` calls this.

use std::sync::Arc;

use bytes::Bytes;

use super::session::Session;
use crate::config::Limits;
use crate::persist::store::{StoredOutput, UnreadCall};
use crate::session::exec::call::Call;
use crate::session::output::note::Note;
use crate::session::output::transcript::{Outcome, Transcript};
use crate::wire::Task;

/// Takes all unread output from `session`: its own, its shell's, and that of its background calls that have ended.
pub fn gather(session: &Session, limits: Limits) -> StoredOutput {
    let mut unread = session.take_unread();
    let shell = session.take_shell_output(limits.max_output).map(|shell| as_text(shell, limits));
    let notes = unread.take_notes();
    let mut background = Vec::new();
    for call in session.background_calls().into_iter().filter(|call| call.has_ended()) {
        session.forget_background_call(&call);
        let transcript = call.transcript.lock().take();
        let failed = transcript.outcome.as_ref().is_some_and(Outcome::is_error);
        background.push(UnreadCall { output: as_text(transcript, limits), failed });
    }
    StoredOutput { output: as_text(unread, limits) + &shell.unwrap_or_default(), notes, background, lost: Vec::new() }
}

fn as_text(mut transcript: Transcript, limits: Limits) -> String {
    if !transcript.pictures.is_empty() {
        transcript.note(Note::PicturesLostInSleep { count: transcript.pictures.len() });
    }
    transcript.render(limits.max_output)
}

/// Gives the stored output back to `session`, to be read as if the session had never slept.
pub fn restore(session: &Session, StoredOutput { output, notes, background, lost }: StoredOutput, limits: Limits) {
    session.unread.lock().stdout.push(output.as_bytes());
    notes.into_iter().for_each(|note| session.note(note));
    if !lost.is_empty() {
        session.note(Note::LostInSave(lost));
    }
    let to_ended_call = |UnreadCall { output, failed }| {
        let call = Call::new(Task::Pause, Bytes::new(), limits);
        call.transcript.lock().stdout.push(String::as_bytes(&output));
        let raised = Outcome::Raised { name: String::new(), message: String::new() };
        call.finish(if failed { raised } else { Outcome::Returned });
        Arc::new(call)
    };
    session.restore_background_calls(background.into_iter().map(to_ended_call).collect());
}
