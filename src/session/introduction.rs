//! The note that tells a caller what state a session already has.
//!
//! All conversations of a desktop client reach one default session, and a model cannot know what an earlier one left.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use indicatif::HumanDuration;
use parking_lot::Mutex;
use serde::Deserialize;

use super::address::Key;
use super::{ConnectionId, Scope};

/// After this long without a call, the next may well come from another conversation.
const LONG_PAUSE: Duration = Duration::from_secs(30 * 60);
const MAX_REMEMBERED_USES: usize = 200_000;
const MAX_NAMED_VARIABLES: usize = 20;

/// When a call's reply has the note.
#[derive(Clone, Copy, PartialEq)]
pub enum Introduction {
    Never,
    AfterLongPause,
    /// Also if the call is the first that this connection runs in the session.
    OnFirstUseBy(ConnectionId),
}

impl Introduction {
    /// Also records the use.
    pub(super) fn is_due(self, key: &Key, last_call: SystemTime, uses: &Uses) -> bool {
        match self {
            Self::Never => false,
            // A caller knows its connection's own sessions, and does not come by a handle unawares.
            Self::OnFirstUseBy(connection)
                if key.scope != Scope::Connection(connection) && !key.is_handle() && uses.is_first(connection, key) =>
            {
                true
            }
            _ => last_call.elapsed().is_ok_and(|pause| pause >= LONG_PAUSE),
        }
    }
}

/// Which connections have used which sessions, as hashes. It is emptied when full, which only repeats some notes.
#[derive(Default)]
pub struct Uses {
    hasher: RandomState,
    seen: Mutex<HashSet<u64>>,
}

impl Uses {
    /// Records a use, and returns whether it is the first.
    fn is_first(&self, connection: ConnectionId, key: &Key) -> bool {
        let mut seen = self.seen.lock();
        if seen.len() >= MAX_REMEMBERED_USES {
            seen.clear();
        }
        seen.insert(self.hasher.hash_one((connection, key)))
    }
}

/// What introduction.py reports. It is the guest's claim.
#[derive(Deserialize)]
pub(super) struct Contents {
    folder: String,
    count: usize,
    /// The newest variables.
    names: Vec<String>,
}

/// A cell that reports [`Contents`] and binds no name. A string in JSON is one in Python too.
pub(super) fn reporting_cell() -> String {
    format!("__import__('builtins').exec({}, {{}})", serde_json::Value::from(include_str!("introduction.py")))
}

pub(super) struct ExistingState {
    /// None if the session's record does not say.
    pub created: Option<SystemTime>,
    pub last_call: SystemTime,
    /// None if the session could not report them.
    pub contents: Option<Contents>,
    pub runs_earlier_release: bool,
}

impl ExistingState {
    pub fn note(&self) -> String {
        let ago = |time: SystemTime| format!("{} ago", HumanDuration(time.elapsed().unwrap_or_default()));
        let began = self.created.map(|time| format!("began {} and ", ago(time))).unwrap_or_default();
        let mut note = format!("This call joined a session that {began}was last used {}.", ago(self.last_call));
        if let Some(Contents { folder, count, names }) = &self.contents {
            let named: Vec<_> = names.iter().take(MAX_NAMED_VARIABLES).map(|name| format!("{name:.40}")).collect();
            let variables = match count.saturating_sub(named.len()) {
                _ if named.is_empty() => "no variables".into(),
                0 => format!("the variables {}", named.join(", ")),
                more => format!("the variables {} and {more} more", named.join(", ")),
            };
            note += &format!(" It was working in {folder:.200}, with {variables}.");
        }
        if self.runs_earlier_release {
            note += " It runs the Python of an earlier release of this server, which `reset` replaces.";
        }
        note + " Its settings and imports hold too. For an unrelated task, pass a new name as `session`."
    }
}
