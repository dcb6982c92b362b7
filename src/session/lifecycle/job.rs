//! The jobs that a session can be asked to do. `session.rs` queues them, and `runner/` does them in order.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::session::address::{DEFAULT_NAME, SessionKey};
use crate::session::exec::call::Call;
use crate::session::exec::interpreter::Interpreter;
use crate::session::exec::interpreter::undo::{ReversalOutcome, ReversalRequest};
use crate::session::output::note::Note;

/// Carries a job's result to whoever queued the job.
pub type JobReply<T = ()> = oneshot::Sender<anyhow::Result<T>>;

/// What [`Interpreter::fork`] returns.
pub type Forked = (Interpreter, Vec<Note>);

pub enum Job {
    Run(Arc<Call>),
    /// Wakes the session, with a slot under `--max-sessions`, and does no more.
    Wake(NameRequirement, JobReply),
    /// Copies the interpreter, for the [`Job::BecomeCopy`] of another session.
    Fork(JobReply<Forked>),
    /// Takes over the state that a fork of another session yields.
    BecomeCopy(oneshot::Receiver<anyhow::Result<Forked>>, JobReply),
    /// An `undo` or a `redo`.
    Reverse(ReversalRequest, JobReply<ReversalOutcome>),
    Reset(JobReply),
    /// Deletes a saved session. The jobs behind this one find its name unused.
    Delete(JobReply),
    /// Saves a saved session and takes it out of memory. The sender is dropped when the job ends.
    Sleep(SleepReason, oneshot::Sender<()>),
}

/// Whether a job requires the session's name to be in use. A handle must exist in any case, unless it is being given
/// out.
#[derive(Clone, Copy, PartialEq)]
pub enum NameRequirement {
    Any,
    Existing,
    Unused,
}

/// Why a session goes to sleep.
#[derive(Clone, Copy, PartialEq)]
pub enum SleepReason {
    /// The session is idle, or another session needs its slot or its memory. A new job cancels such a sleep.
    Unused,
    /// Another server has asked for the session's lease.
    Handover,
    /// The server is ending, so the session leaves memory even if it cannot be saved.
    Shutdown,
}

#[derive(Debug, thiserror::Error)]
pub enum NoSuchSession {
    #[error(
        "no session has that handle: it expired, was closed, or belongs to another server. \
         Its state is gone; pass session \"new\" to start another"
    )]
    Handle,
    #[error("there is no session named {0:?}; the action \"list\" shows those that exist")]
    Name(String),
}

impl NoSuchSession {
    pub fn at(key: &SessionKey) -> Self {
        if key.is_handle() { Self::Handle } else { Self::Name(key.name.clone()) }
    }
}

impl NameRequirement {
    /// The requirement of a job that forks or deletes a session. The default session counts as always existing.
    pub fn to_manage(key: &SessionKey) -> Self {
        if key.name == DEFAULT_NAME { Self::Any } else { Self::Existing }
    }
}

pub fn name_is_taken(key: &SessionKey) -> anyhow::Error {
    anyhow::anyhow!("there is already a session named {:?}; close it or choose another name", key.name)
}
