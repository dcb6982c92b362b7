//! A session's record: the one object that says who holds the session and which save is its current one.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::Blob;
use crate::cache::key;

/// The version of all that a record leads to. docs/store.md says when it must change.
const FORMAT: u64 = 1;
const RECORDS: &str = "records";
pub const DATA: &str = "data";

/// Where a session is in the store. Names are hashed, so that any text can be one.
#[derive(Clone, PartialEq)]
pub struct SessionPath {
    pub owner: String,
    group: String,
    name: String,
}

pub fn is_hex(text: &str, len: usize) -> bool {
    text.len() == len && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl SessionPath {
    /// `group` is one that [`Self::group`] or [`Self::handles`] gave.
    pub fn new(group: &str, name: &str) -> Self {
        let (owner, group) = group.split_once('/').unwrap_or_default();
        Self { owner: owner.into(), group: group.into(), name: key(name) }
    }

    /// The group of an owner's named sessions, in a workspace or outside any.
    pub fn group(owner: &str, workspace: Option<&str>) -> String {
        format!("{owner}/{}", workspace.map_or("names".into(), key))
    }

    /// The group of an owner's sessions that have a handle.
    pub fn handles(owner: &str) -> String {
        format!("{owner}/handles")
    }

    pub fn is_in(&self, workspace: &str) -> bool {
        self.group == key(workspace)
    }

    /// A short name for it, by which a person can pick it from a list.
    pub fn id(&self) -> String {
        key(self.record_path())[..12].into()
    }

    pub(super) fn records_of(group: &str) -> String {
        format!("{RECORDS}/{group}").trim_end_matches('/').into()
    }

    pub(super) fn record_path(&self) -> String {
        format!("{RECORDS}/{}/{}/{}", self.owner, self.group, self.name)
    }

    /// None for a file that is not ours.
    pub(super) fn from_record_path(path: &str) -> Option<Self> {
        let [RECORDS, owner, group, name] = path.split('/').collect::<Vec<_>>()[..] else { return None };
        is_hex(name, 32).then(|| Self { owner: owner.into(), group: group.into(), name: name.into() })
    }

    pub(super) fn data_folder(&self) -> String {
        format!("{DATA}/{}/{}-{}", self.owner, self.group, self.name)
    }
}

/// Times are in milliseconds since 1970.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    format: u64,
    /// The server that has the lease. One that is named here though it is gone did not end in good order.
    pub(super) holder: Option<String>,
    /// A random name for the latest lease.
    pub(super) claim: String,
    /// Greater with each lease.
    pub(super) term: u64,
    /// Makes each write differ from the last, as a version is a hash of the content.
    pub(super) revision: u64,
    /// A record outlasts its session for a while, so that a server which lost the lease cannot write it anew.
    pub(super) is_deleted: bool,
    pub workspace: Option<String>,
    pub name: String,
    /// When the session began, or was last reset. Records of release 398a0d9 lack it.
    pub created: Option<u64>,
    pub used: u64,
    /// How long the session is kept unused, where 0 is for ever. A record of release 398a0d9 lacks it, and is kept too,
    /// as it may have been saved with `--keep 0`.
    pub(super) keep: Option<u64>,
    pub calls: u64,
    /// None for a session that is as a new one.
    pub save: Option<Save>,
    #[serde(rename = "untold")]
    pub stored_output: StoredOutput,
}

/// The fields that every format has, so that a lease works between any two versions.
#[derive(Default, Deserialize)]
pub(super) struct Envelope {
    format: u64,
    pub holder: Option<String>,
    #[serde(default)]
    pub claim: String,
    #[serde(default)]
    pub term: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Save {
    pub after: CallEnd,
    pub manifest: Blob,
    /// The paths of the blobs that it needs and that other sessions may need too.
    pub common: Vec<String>,
    /// What its own blobs take up.
    pub bytes: u64,
}

/// The end of a call.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CallEnd {
    /// The session's first call is number 1.
    pub call: u64,
    /// How the call's code begins, or what else it did.
    pub summary: String,
    pub time: u64,
}

/// What the session's client has yet to hear.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StoredOutput {
    /// Output from between calls.
    pub output: String,
    pub notes: Vec<String>,
    pub background: Vec<UnreadCall>,
    /// What the session had that no save can hold.
    pub lost: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UnreadCall {
    pub output: String,
    pub failed: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it was saved in format {0} by a later version of this server, and this one reads format {FORMAT}")]
    NewerFormat(u64),
    #[error("its record in the store is damaged")]
    Damaged,
}

impl CallEnd {
    pub fn now(call: u64, summary: String) -> Self {
        Self { call, summary, time: Record::time(SystemTime::now()) }
    }
}

impl std::fmt::Display for CallEnd {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let time = jiff::Timestamp::from_second((self.time / 1000) as i64).unwrap_or_default();
        write!(f, "call {} ({}, at {time})", self.call, self.summary)
    }
}

impl Envelope {
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }
}

impl Record {
    /// That of a session which has done nothing.
    pub fn new(workspace: Option<String>, name: String) -> Self {
        Self {
            format: FORMAT,
            holder: None,
            claim: String::new(),
            term: 0,
            revision: 0,
            is_deleted: false,
            workspace,
            name,
            created: Some(Self::time(SystemTime::now())),
            used: Self::time(SystemTime::now()),
            keep: None,
            calls: 0,
            save: None,
            stored_output: StoredOutput::default(),
        }
    }

    pub(super) fn parse(json: &[u8]) -> Result<Self, Unreadable> {
        match Envelope::parse(json).ok_or(Unreadable::Damaged)?.format {
            FORMAT => serde_json::from_slice(json).map_err(|_| Unreadable::Damaged),
            0 => Err(Unreadable::Damaged),
            later => Err(Unreadable::NewerFormat(later)),
        }
    }

    pub(super) fn time(time: SystemTime) -> u64 {
        time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
    }

    pub(super) fn has_expired(&self) -> bool {
        self.keep.is_some_and(|keep| keep > 0 && self.unused_for() > Duration::from_millis(keep))
    }

    pub fn unused_for(&self) -> Duration {
        Duration::from_millis(Self::time(SystemTime::now()).saturating_sub(self.used))
    }
}
