//! Who is calling, and which session they mean.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::ensure;

use crate::random::random_id;

const HANDLE_PREFIX: &str = "pyh_";
const LONGEST_NAME: usize = 128;
pub const DEFAULT_NAME: &str = "0";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    /// Whoever is on stdio, and every HTTP client when there are no tokens.
    Local,
    Token(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConnectionId {
    Stdio,
    Http(u64),
}

#[derive(Debug, Clone, Copy)]
pub struct Caller {
    pub owner: Owner,
    pub connection: Option<ConnectionId>,
}

/// The meaning of a `session` argument.
#[derive(Debug, Clone, PartialEq)]
pub enum Address {
    Absent,
    New,
    Name(String),
    Handle(String),
}

/// What a session is filed under. A caller can only form keys of its own.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub owner: Owner,
    pub connection: Option<ConnectionId>,
    pub name: String,
}

impl ConnectionId {
    pub fn unique() -> Self {
        static LAST: AtomicU64 = AtomicU64::new(0);
        Self::Http(LAST.fetch_add(1, Ordering::Relaxed))
    }
}

impl Address {
    pub fn parse(text: Option<String>) -> anyhow::Result<Self> {
        let Some(text) = text else { return Ok(Self::Absent) };
        let text = text.trim();
        ensure!(
            text.chars().count() <= LONGEST_NAME && !text.contains(char::is_control),
            "a session's name has at most {LONGEST_NAME} characters, on one line"
        );
        Ok(match text {
            "" => Self::Absent,
            "new" => Self::New,
            _ if text.starts_with(HANDLE_PREFIX) => Self::Handle(text.into()),
            _ => Self::Name(text.into()),
        })
    }

    /// None if this asks for a new session with a handle.
    pub(super) fn key(&self, caller: Caller) -> Option<Key> {
        let Caller { owner, connection } = caller;
        match self {
            Self::Absent if connection.is_some() => Some(Key { owner, connection, name: DEFAULT_NAME.into() }),
            Self::Name(name) => Some(Key { owner, connection, name: name.clone() }),
            Self::Handle(handle) => Some(Key { owner, connection: None, name: handle.clone() }),
            Self::Absent | Self::New => None,
        }
    }
}

impl Key {
    pub fn new_handle(owner: Owner) -> Self {
        Self { owner, connection: None, name: format!("{HANDLE_PREFIX}{}", random_id()) }
    }

    pub fn is_handle(&self) -> bool {
        self.name.starts_with(HANDLE_PREFIX)
    }
}
