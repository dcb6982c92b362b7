//! What a reply says about a call that was stopped, or about state that was lost.

use std::time::Duration;

use super::supervision::Loss;
use super::{Audience, Call, ConnectionId, Fault, Outcome, Scope, Stop};
use crate::config::Limits;
use crate::process::Death;
use crate::store::Moment;
use crate::wire::Ending;

pub const TAKEN_OVER: &str = "Another server took this session over while this one did not answer. The session goes on \
                              from there, without the last calls that were made here.";
pub const TAKEN_OVER_IN_CALL: &str = "Another server took this session over while this one did not answer, so the \
                                      session lacks what this call did. Writes to mounts and requests already sent \
                                      are not undone.";

/// Where a session stands after the loss of its worker.
#[derive(Clone)]
pub enum Recovery {
    /// It is as it was at the end of its last call.
    Whole,
    /// Its checkpoint lacked this many finished calls.
    Behind(u32),
    /// It has no checkpoint, and goes back to its save, which was made after this.
    ToSave(Moment),
    Lost,
}

impl Recovery {
    /// What is lost besides the call that was running, if anything is.
    fn further_loss(&self) -> Option<String> {
        match self {
            Self::Whole => None,
            Self::Behind(calls) => Some(format!(
                "The session went back to an older checkpoint, which lacks its last {calls} finished call(s)."
            )),
            Self::ToSave(moment) => {
                Some(format!("The session has no checkpoint, so it goes back to its last save, from after {moment}."))
            }
            Self::Lost => Some("The session's state is lost, as there is no checkpoint: it starts afresh.".into()),
        }
    }

    /// The note for the call during which the worker was lost.
    pub fn note_for_call(&self) -> String {
        let state = self.further_loss().unwrap_or_else(|| {
            "This call was undone: variables, imports, open files and the working folder are as they were before it."
                .into()
        });
        format!("{state} Writes to mounts and requests already sent are not undone.")
    }
}

/// The note for the call after a loss between calls.
pub fn loss_between_calls(loss: &Loss, recovery: Recovery, had_leftovers: bool, limits: Limits) -> String {
    let when = if had_leftovers { "While running code left by an earlier call" } else { "Between calls" };
    let restored = || "The session was restored to its state at the end of its last call.".into();
    format!("{when}, the interpreter {}. {}", loss.describe(limits), recovery.further_loss().unwrap_or_else(restored))
}

/// The outcome of a call that the worker brought to an end.
pub fn ended_call(call: &Call, ending: Ending, limits: Limits) -> Outcome {
    if let Some(stop) = call.stop_reason() {
        return stopped(call, stop, "The session keeps its state, with what this call did so far.");
    }
    match ending {
        Ending::Returned => Outcome::Returned,
        Ending::Exited { status } => Outcome::Exited(status),
        Ending::Raised { name, message } => Outcome::Raised { name, message },
        Ending::Interrupted => Outcome::Raised { name: "KeyboardInterrupt".into(), message: String::new() },
        Ending::OutOfMemory => out_of_memory(&Loss::OutOfMemory, limits),
    }
}

/// The outcome of a call during which the worker was lost.
pub fn lost_call(call: &Call, loss: &Loss, limits: Limits) -> Outcome {
    match (loss, call.audience, call.stop_reason()) {
        // As with `python`, a script that calls `os._exit` decides the program's exit status.
        (Loss::Died(Death::Exited(status)), Audience::CommandLine(_), _) => Outcome::Exited(*status),
        (Loss::OutOfMemory | Loss::Died(Death::Condemned), _, _) => out_of_memory(loss, limits),
        (_, _, Some(stop)) => stopped(call, stop, &cause(loss, limits)),
        (_, _, None) => Outcome::failed(Fault::Other, cause(loss, limits)),
    }
}

/// Why a call was cut off by the session.
pub fn abandoned_call(is_server_ending: bool) -> &'static str {
    match is_server_ending {
        true => "The server shut down before this call ended. The session is saved as it was before the call.",
        false => "The session was reset or closed before this call ended.",
    }
}

/// Why a job was taken out of the queue, in which it had waited for `limit` behind the `background` call.
pub fn withdrawn_call(background: &Call, limit: Duration) -> String {
    format!(
        "this call was not run: it waited for its time limit of {} ms behind the background call {}, which is {}. Wait \
         for that with get_output, stop it with manage_session's interrupt, or use another session",
        limit.as_millis(),
        background.summary(),
        background.status()
    )
}

pub fn undone_at_shutdown(call: &Call) -> String {
    format!("A call ({}) was still running when the server shut down, and was undone.", call.summary())
}

/// The note for a first call that raised, as its author may have counted on earlier state.
pub fn first_call(scope: &Scope, is_saved: bool) -> String {
    let advice = match (scope, is_saved) {
        (Scope::Connection(ConnectionId::Stdio), _) => {
            "It ends with this process. To keep state between connections, start the server with --workspace NAME."
        }
        (Scope::Connection(_), _) => {
            "It ends with this connection. To keep state between connections, pass session \"new\" and then the \
             handle that you get, or add ?workspace=NAME to the server's URL."
        }
        (_, true) => "Its state is kept from now on; any earlier state of that name is gone.",
        (_, false) => {
            "Any earlier state of that name is gone. To keep state through restarts, add ?workspace=NAME to the \
             server's URL, or start the server with --state."
        }
    };
    format!("This session is new: this was its first call. {advice}")
}

/// The note for a session whose last server did not end in good order.
pub fn after_crash(saved: Option<Moment>) -> String {
    format!("The server that had this session stopped without warning. {}", going_on_from(saved))
}

pub fn unsaved_at_shutdown(error: &anyhow::Error, saved: Option<Moment>) -> String {
    format!("The session was not saved when its server shut down: {error:#}. {}", going_on_from(saved))
}

fn going_on_from(saved: Option<Moment>) -> String {
    match saved {
        Some(moment) => format!("The session goes on from its save after {moment}; any later call is lost."),
        None => "It had no save yet, so its state is lost: it starts afresh.".into(),
    }
}

pub fn cannot_resume(cause: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!(
        "the session cannot be resumed, so this call was not run: {cause:#}. Its save is kept; to give that up and \
         start afresh, reset the session, or use another"
    )
}

fn cause(loss: &Loss, limits: Limits) -> String {
    format!("The interpreter {}.", loss.describe(limits))
}

fn out_of_memory(loss: &Loss, limits: Limits) -> Outcome {
    let advice = "To need less, delete large variables, or read a large file in pieces, as with pandas' `chunksize`.";
    Outcome::failed(Fault::OutOfMemory, format!("{} {advice}", cause(loss, limits)))
}

fn stopped(call: &Call, stop: Stop, sequel: &str) -> Outcome {
    match stop {
        Stop::Timeout => {
            Outcome::failed(Fault::Timeout, format!("Timed out after {} ms. {sequel}", call.timeout.as_millis()))
        }
        Stop::Cancelled => Outcome::failed(Fault::Interrupted, format!("Cancelled. {sequel}")),
        Stop::Interrupted => Outcome::failed(Fault::Interrupted, format!("Interrupted. {sequel}")),
    }
}
