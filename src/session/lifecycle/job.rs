//! What a session can be asked to do. It does these in the order in which they were asked.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::session::address::{DEFAULT_NAME, Key};
use crate::session::exec::call::Call;
use crate::session::exec::interpreter::Interpreter;
use crate::session::output::note::Note;

pub type Reply<T = ()> = oneshot::Sender<anyhow::Result<T>>;

/// What [`Interpreter::fork`] returns.
pub type Forked = (Interpreter, Vec<Note>);

pub enum Job {
    Run(Arc<Call>),
    /// Gets the session into memory, with room for it, and does no more.
    Wake(Need, Reply),
    Fork(Reply<Forked>),
    /// Takes over the state that a fork of another session yields.
    Become(oneshot::Receiver<anyhow::Result<Forked>>, Reply),
    Reset(Reply),
    /// For a saved session: deletes it. The jobs behind this find its name unused.
    Delete(Reply),
    /// For a saved session: saves it and takes it out of memory. The sender is dropped at the end.
    Sleep(SleepReason, oneshot::Sender<()>),
}

/// What a job expects of the session's name. A handle must exist in any case, unless it is being given out.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Any,
    Existing,
    Unused,
}

/// Why a session goes to sleep.
#[derive(Clone, Copy, PartialEq)]
pub enum SleepReason {
    /// It is idle, or another needs its room. A new job calls this off.
    Unused,
    /// Another server wants it.
    Handover,
    /// The server is ending, so it goes even if it cannot be saved.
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
    pub fn at(key: &Key) -> Self {
        if key.is_handle() { Self::Handle } else { Self::Name(key.name.clone()) }
    }
}

impl Need {
    /// The default session is always there to be managed.
    pub fn to_manage(key: &Key) -> Self {
        if key.name == DEFAULT_NAME { Self::Any } else { Self::Existing }
    }
}

pub fn name_is_taken(key: &Key) -> anyhow::Error {
    anyhow::anyhow!("there is already a session named {:?}; close it or choose another name", key.name)
}
