//! Who is calling, and which session they mean.

use std::sync::Arc;

use anyhow::ensure;

use crate::cache::key;
use crate::persist::store::SessionPath;
use crate::random::random_id;

const HANDLE_PREFIX: &str = "pyh_";
const MAX_NAME: usize = 128;
const MAX_WORKSPACE: usize = 256;
pub const DEFAULT_NAME: &str = "0";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    /// Whoever is on stdio, and every HTTP client when there are no tokens.
    Local,
    /// `id` comes from the token itself, so it is the same on every server and in any order of the list.
    Token { index: usize, id: u128 },
    /// A user of the OAuth provider. `id` comes from the issuer and the subject, so it outlasts any one token.
    Subject { id: u128 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ConnectionId {
    Stdio,
    Sse(u64),
    /// Nothing shows that such a client has gone, unless it says so.
    Streamable(u64),
}

/// A name that takes a connection's place, and outlasts it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Workspace(Arc<str>);

#[derive(Debug, Clone)]
pub struct Caller {
    pub owner: Owner,
    pub connection: Option<ConnectionId>,
    pub workspace: Option<Workspace>,
}

/// Among which of an owner's sessions a name is looked up.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    Connection(ConnectionId),
    Workspace(Workspace),
    /// For handles, and for the names of callers that have neither of the others.
    Owner,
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
    pub scope: Scope,
    pub name: String,
}

impl Owner {
    pub fn of_token(index: usize, token: &str) -> Self {
        Self::Token { index, id: id_from(format!("owner\n{token}")) }
    }

    pub fn of_subject(issuer: &str, subject: &str) -> Self {
        Self::Subject { id: id_from(format!("subject\n{}\n{subject}", issuer.trim_end_matches('/'))) }
    }

    /// What it is called in the store, and in the name of its folder.
    pub fn id(self) -> String {
        match self {
            Self::Local => "local".into(),
            Self::Token { id, .. } | Self::Subject { id } => format!("{id:032x}"),
        }
    }
}

fn id_from(text: String) -> u128 {
    u128::from_str_radix(&key(text), 16).expect("a key is 128 bits in hexadecimal")
}

impl Workspace {
    /// None for a blank name, as clients' configs often set a value to nothing.
    pub fn parse(name: &str) -> anyhow::Result<Option<Self>> {
        let name = name.trim();
        ensure!(
            name.chars().count() <= MAX_WORKSPACE && !name.contains(char::is_control),
            "a workspace's name has at most {MAX_WORKSPACE} characters, on one line"
        );
        Ok((!name.is_empty()).then(|| Self(name.into())))
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

impl Caller {
    pub fn scope(&self) -> Scope {
        match (&self.workspace, self.connection) {
            (Some(workspace), _) => Scope::Workspace(workspace.clone()),
            (None, Some(connection)) => Scope::Connection(connection),
            (None, None) => Scope::Owner,
        }
    }

    /// If not, a call that names no session gets a new one, with a handle.
    pub fn has_default_session(&self) -> bool {
        self.scope() != Scope::Owner
    }
}

impl Scope {
    pub(super) fn workspace(&self) -> Option<&str> {
        if let Self::Workspace(workspace) = self { Some(workspace.name()) } else { None }
    }

    /// Whether its client could have gone for good without a sign.
    pub(super) fn may_be_abandoned(&self) -> bool {
        matches!(self, Self::Connection(ConnectionId::Streamable(_)) | Self::Workspace(_))
    }

    /// Where the store has `owner`'s names of this scope. None for a connection's, which are not saved.
    pub(super) fn group(&self, owner: Owner) -> Option<String> {
        (!matches!(self, Self::Connection(_))).then(|| SessionPath::group(&owner.id(), self.workspace()))
    }
}

impl ConnectionId {
    /// A link to a file may name it, and must not come to mean another after a restart.
    pub fn unique(kind: fn(u64) -> Self) -> Self {
        kind(getrandom::u64().expect("the system has a source of randomness"))
    }
}

impl Address {
    pub fn parse(text: Option<String>) -> anyhow::Result<Self> {
        let Some(text) = text else { return Ok(Self::Absent) };
        let text = text.trim();
        ensure!(
            text.chars().count() <= MAX_NAME && !text.contains(char::is_control),
            "a session's name has at most {MAX_NAME} characters, on one line"
        );
        Ok(match text {
            "" => Self::Absent,
            "new" => Self::New,
            _ if text.starts_with(HANDLE_PREFIX) => Self::Handle(text.into()),
            _ => Self::Name(text.into()),
        })
    }

    /// None if this asks for a new session with a handle.
    pub(super) fn key(&self, caller: &Caller) -> Option<Key> {
        let (owner, scope) = (caller.owner, caller.scope());
        match self {
            Self::Absent if caller.has_default_session() => Some(Key { owner, scope, name: DEFAULT_NAME.into() }),
            Self::Name(name) => Some(Key { owner, scope, name: name.clone() }),
            Self::Handle(handle) => Some(Key { owner, scope: Scope::Owner, name: handle.clone() }),
            Self::Absent | Self::New => None,
        }
    }
}

impl Key {
    pub fn new_handle(owner: Owner) -> Self {
        Self { owner, scope: Scope::Owner, name: format!("{HANDLE_PREFIX}{}", random_id()) }
    }

    pub fn is_handle(&self) -> bool {
        self.name.starts_with(HANDLE_PREFIX)
    }

    /// None if it belongs to a connection.
    pub(super) fn place(&self) -> Option<SessionPath> {
        let names = self.scope.group(self.owner)?;
        Some(SessionPath::new(
            &if self.is_handle() { SessionPath::handles(&self.owner.id()) } else { names },
            &self.name,
        ))
    }
}
