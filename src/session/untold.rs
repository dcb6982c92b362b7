//! What a session has yet to tell its client, on its way into the store and back.

use std::sync::Arc;

use bytes::Bytes;

use super::{Call, Outcome, Session, Transcript};
use crate::config::Limits;
use crate::store::{UnreadCall, Untold};
use crate::wire::Task;

const MOST_NAMED: usize = 5;

/// Takes all that is unread from `session`.
pub fn gather(session: &Session, limits: Limits) -> Untold {
    let mut unread = session.take_unread();
    let shell = session.take_shell_output(limits.max_output).map(|shell| as_text(shell, limits));
    let notes = std::mem::take(&mut unread.notes);
    let mut background = Vec::new();
    for call in session.background_calls().into_iter().filter(|call| call.has_ended()) {
        session.forget_background_call(&call);
        let transcript = call.transcript.lock().take();
        let failed = transcript.outcome.as_ref().is_some_and(Outcome::is_error);
        background.push(UnreadCall { output: as_text(transcript, limits), failed });
    }
    Untold { output: as_text(unread, limits) + &shell.unwrap_or_default(), notes, background, lost: Vec::new() }
}

fn as_text(mut transcript: Transcript, limits: Limits) -> String {
    if !transcript.pictures.is_empty() {
        transcript.note(format!("{} unread picture(s) were lost when the session slept.", transcript.pictures.len()));
    }
    transcript.render(limits.max_output)
}

/// Gives it to `session`, to be read as if it had never left.
pub fn restore(session: &Session, Untold { output, notes, background, lost }: Untold, limits: Limits) {
    session.unread.lock().stdout.push(output.as_bytes());
    notes.into_iter().chain(note_on(lost)).for_each(|note| session.note(note));
    let ended = |UnreadCall { output, failed }| {
        let call = Call::new(Task::Pause, Bytes::new(), limits);
        call.transcript.lock().stdout.push(String::as_bytes(&output));
        let raised = Outcome::Raised { name: String::new(), message: String::new() };
        call.finish(if failed { raised } else { Outcome::Returned });
        Arc::new(call)
    };
    session.restore_background_calls(background.into_iter().map(ended).collect());
}

fn note_on(mut lost: Vec<String>) -> Option<String> {
    if lost.len() > MOST_NAMED {
        let more = lost.split_off(MOST_NAMED).len();
        lost.push(format!("{more} more"));
    }
    (!lost.is_empty()).then(|| format!("The session was resumed from its save. These were lost: {}.", lost.join(", ")))
}
