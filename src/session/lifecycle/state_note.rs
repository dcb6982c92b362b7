//! The note that tells a caller what state a session already has. The session's runner adds it to a call.
//!
//! All conversations of a desktop client reach one default session, and a model cannot know what an earlier
//! conversation left there.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use indicatif::HumanDuration;
use lru::LruCache;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::session::address::{ConnectionId, Scope, SessionKey};
use crate::session::output::note::{Note, THIS_CALL};

/// After this long without a call, the next call may well come from another conversation.
const LONG_PAUSE: Duration = Duration::from_secs(30 * 60);
const MAX_REMEMBERED_USES: NonZeroUsize = NonZeroUsize::new(200_000).unwrap();
const MAX_NAMED_VARIABLES: usize = 20;

/// When a call's reply has the note.
#[derive(Clone, Copy, PartialEq)]
pub enum StateNotePolicy {
    Never,
    AfterLongPause,
    /// After a long pause, and also if the call is the first that this connection runs in the session.
    OnFirstUseBy(ConnectionId),
}

impl StateNotePolicy {
    /// Returns whether a call on the session `key` gets the note. Also records the connection's use of the session.
    pub fn is_due(self, key: &SessionKey, last_call: SystemTime, uses: &ConnectionUses) -> bool {
        match self {
            Self::Never => false,
            // A caller knows its own connection's sessions, and cannot reach a handle's session by accident.
            Self::OnFirstUseBy(connection)
                if key.scope != Scope::Connection(connection) && !key.is_handle() && uses.is_first(connection, key) =>
            {
                true
            }
            _ => last_call.elapsed().is_ok_and(|pause| pause >= LONG_PAUSE),
        }
    }
}

/// Which connections have used which sessions, as hashes. Forgetting the oldest use only repeats a note.
pub struct ConnectionUses {
    hasher: RandomState,
    seen: Mutex<LruCache<u64, ()>>,
}

impl ConnectionUses {
    pub fn new() -> Self {
        Self { hasher: RandomState::new(), seen: LruCache::sparse(MAX_REMEMBERED_USES).into() }
    }

    /// Records a use, and returns whether it is the first.
    fn is_first(&self, connection: ConnectionId, key: &SessionKey) -> bool {
        self.seen.lock().put(self.hasher.hash_one((connection, key)), ()).is_none()
    }
}

/// The working folder and the variables, as `state_note.py` reports them. The guest may report anything.
#[derive(Deserialize)]
pub struct SessionContents {
    folder: String,
    /// How many variables there are.
    count: usize,
    /// The newest variables.
    names: Vec<String>,
}

/// Returns a cell that reports [`SessionContents`] and binds no name. A JSON string is also a valid Python string.
pub fn reporting_cell() -> String {
    format!("__import__('builtins').exec({}, {{}})", serde_json::Value::from(include_str!("state_note.py")))
}

/// What the note says about a session.
pub struct ExistingState {
    /// `None` if the session's record in the store does not say.
    pub created: Option<SystemTime>,
    pub last_call: SystemTime,
    /// `None` if the guest could not report its contents.
    pub contents: Option<SessionContents>,
    pub runs_earlier_release: bool,
}

impl ExistingState {
    pub fn note(&self) -> Note {
        let ago = |time: SystemTime| format!("{} ago", HumanDuration(time.elapsed().unwrap_or_default()));
        let began = self.created.map(|time| format!("began {} and ", ago(time))).unwrap_or_default();
        let mut description = format!("{began}was last used {}.", ago(self.last_call));
        if let Some(SessionContents { folder, count, names }) = &self.contents {
            let named: Vec<_> = names.iter().take(MAX_NAMED_VARIABLES).map(|name| format!("{name:.40}")).collect();
            let variables = match count.saturating_sub(named.len()) {
                _ if named.is_empty() => "no variables".into(),
                0 => format!("the variables {}", named.join(", ")),
                more => format!("the variables {} and {more} more", named.join(", ")),
            };
            description += &format!(" It was working in {folder:.200}, with {variables}.");
        }
        if self.runs_earlier_release {
            description += " It runs the Python of an earlier release of this server, which `reset` replaces.";
        }
        Note::JoinedSession { subject: THIS_CALL, description }
    }
}
