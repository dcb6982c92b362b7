//! What a reply says about a call that was stopped, or a worker that was lost.

use super::supervision::Loss;
use super::{Audience, Call, Fault, Outcome, Stop};
use crate::config::Limits;
use crate::process::Death;
use crate::wire::Ending;

/// Where a session stands after the loss of its worker.
#[derive(Clone, Copy, PartialEq)]
pub enum Recovery {
    /// It is as it was at the end of its last call.
    Whole,
    /// Its checkpoint lacked this many finished calls.
    Behind(u32),
    Lost,
}

impl Recovery {
    /// What is lost besides the call that was running, if anything is.
    fn further_loss(self) -> Option<String> {
        match self {
            Self::Whole => None,
            Self::Behind(calls) => Some(format!(
                "The session went back to an older checkpoint, which lacks its last {calls} finished call(s)."
            )),
            Self::Lost => Some("The session's state is lost, as there is no checkpoint: it starts afresh.".into()),
        }
    }

    /// The note for the call during which the worker was lost.
    pub fn note_for_call(self) -> String {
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
        Ending::OutOfMemory => Outcome::failed(Fault::OutOfMemory, cause(&Loss::OutOfMemory, limits)),
    }
}

/// The outcome of a call during which the worker was lost.
pub fn lost_call(call: &Call, loss: &Loss, limits: Limits) -> Outcome {
    match (loss, call.audience, call.stop_reason()) {
        // As with `python`, a script that calls `os._exit` decides the program's exit status.
        (Loss::Died(Death::Exited(status)), Audience::CommandLine(_), _) => Outcome::Exited(*status),
        (Loss::OutOfMemory, _, _) => Outcome::failed(Fault::OutOfMemory, cause(loss, limits)),
        (_, _, Some(stop)) => stopped(call, stop, &cause(loss, limits)),
        (_, _, None) => Outcome::failed(Fault::Other, cause(loss, limits)),
    }
}

fn cause(loss: &Loss, limits: Limits) -> String {
    format!("The interpreter {}.", loss.describe(limits))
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
