//! Words the outcome and the error message of a call that was stopped, or that could not be run. The interpreter, the
//! job queue and the session's runner use it.

use std::time::Duration;

use super::call::{Audience, Call, StopReason};
use super::supervision::WorkerLoss;
use crate::config::Limits;
use crate::process::ProcessExit;
use crate::session::output::transcript::{FailureKind, Outcome};
use crate::wire::TaskEnding;

pub const TAKEN_OVER_IN_CALL: &str = "Another server took this session over while this one did not answer, so the \
                                      session lacks what this call did. Writes to mounts and requests already sent \
                                      are not undone.";

/// The outcome of a call whose end the guest reported.
pub fn ended_call(call: &Call, ending: TaskEnding, limits: Limits) -> Outcome {
    if let Some(stop) = call.stop_reason() {
        return stopped(call, stop, "The session keeps its state, with what this call did so far.");
    }
    match ending {
        TaskEnding::Returned => Outcome::Returned,
        TaskEnding::Exited { status } => Outcome::Exited(status),
        TaskEnding::Raised { name, message } => Outcome::Raised { name, message },
        TaskEnding::Interrupted => Outcome::Raised { name: "KeyboardInterrupt".into(), message: String::new() },
        TaskEnding::OutOfMemory => out_of_memory(&WorkerLoss::OutOfMemory, limits),
    }
}

/// The outcome of a call during which the worker was lost.
pub fn lost_call(call: &Call, loss: &WorkerLoss, limits: Limits) -> Outcome {
    match (loss, call.audience, call.stop_reason()) {
        // As with `python`, a script that calls `os._exit` decides the program's exit status.
        (WorkerLoss::Died(ProcessExit::Exited(status)), Audience::CommandLine(_), _) => Outcome::Exited(*status),
        (WorkerLoss::OutOfMemory | WorkerLoss::Died(ProcessExit::OomKilled), _, _) => out_of_memory(loss, limits),
        (_, _, Some(stop)) => stopped(call, stop, &cause(loss, limits)),
        (_, _, None) => Outcome::failed(FailureKind::Other, cause(loss, limits)),
    }
}

/// The error of a call that was abandoned because of a shutdown, a reset or a close.
pub fn abandoned_call(is_server_ending: bool) -> &'static str {
    match is_server_ending {
        true => "The server shut down before this call ended. The session is saved as it was before the call.",
        false => "The session was reset or closed before this call ended.",
    }
}

/// The error of a job that was taken out of the queue after it had waited for `limit` behind `background_call`.
pub fn withdrawn_call(background_call: &Call, limit: Duration) -> String {
    format!(
        "this call was not run: it waited for its time limit of {} ms behind the background call {}, which is {}. Wait \
         for that with get_output, stop it with manage_session's interrupt, or use another session",
        limit.as_millis(),
        background_call.summary(),
        background_call.status()
    )
}

pub fn cannot_resume(cause: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!(
        "the session cannot be resumed, so this call was not run: {cause:#}. Its save is kept; to give that up and \
         start afresh, reset the session, or use another"
    )
}

fn cause(loss: &WorkerLoss, limits: Limits) -> String {
    format!("The interpreter {}.", loss.describe(limits))
}

fn out_of_memory(loss: &WorkerLoss, limits: Limits) -> Outcome {
    let advice = "To need less, delete large variables, or read a large file in pieces, as with pandas' `chunksize`.";
    Outcome::failed(FailureKind::OutOfMemory, format!("{} {advice}", cause(loss, limits)))
}

fn stopped(call: &Call, stop: StopReason, detail: &str) -> Outcome {
    match stop {
        StopReason::Timeout => {
            Outcome::failed(FailureKind::Timeout, format!("Timed out after {} ms. {detail}", call.timeout.as_millis()))
        }
        StopReason::Cancelled => Outcome::failed(FailureKind::Interrupted, format!("Cancelled. {detail}")),
        StopReason::Interrupted => Outcome::failed(FailureKind::Interrupted, format!("Interrupted. {detail}")),
    }
}
