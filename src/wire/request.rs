//! What a guest may ask of the broker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// `path` is relative to the mount.
    Path {
        mount: usize,
        path: String,
        action: PathAction,
    },
    Handle {
        handle: u32,
        action: HandleAction,
    },
    /// The wheels to install, each with its list of files.
    Install(Wanted),
    /// A file of a wheel that [`Request::Install`] named.
    Member {
        wheel: String,
        path: String,
    },
    /// The bytecode of such a file, or with no wheel, of the standard library's.
    Bytecode {
        wheel: Option<String>,
        path: String,
    },
    /// Bytes of the image that is being restored, from where its [`Layout`](super::Layout) says that they are kept.
    #[serde(rename = "kept")]
    ReadImage {
        offset: u64,
        len: usize,
    },
    /// Does a [`Task::WriteFile`](super::Task::WriteFile) with the blob, if the absolute `path` is on a mount. The answer
    /// says whether it is.
    WriteFile {
        path: String,
        append: bool,
        replaces: Option<String>,
    },
    /// Replaces a file with the call's parcel, if the absolute `path` is on a mount. The answer says whether it is.
    ReceiveFile {
        path: String,
    },
    /// Some bytes of the call's parcel: a file that is on its way in from a client, or out to one.
    #[serde(rename = "read_parcel")]
    ReadTransfer {
        offset: u64,
    },
    /// Writes the blob there.
    #[serde(rename = "write_parcel")]
    WriteTransfer {
        offset: u64,
    },
    /// Starts a clean interpreter on [`Task::Program`](super::Task::Program) with the blob. The guest picks its number.
    StartChild {
        child: u32,
    },
    KillChild {
        child: u32,
    },
    InterruptChild {
        child: u32,
    },
    /// For a child: asks its parent, which has its working folder, its streams and its packages. The server passes the
    /// message on unread. A saved session's children run a later build, so these too are only ever added to.
    #[serde(rename = "errand")]
    ParentRequest {
        message: String,
    },
    /// Whether the session has a terminal.
    HasShell,
    /// Starts the blob in the session's shell, or follows that command. The answer's blob is its new output.
    Shell {
        start: bool,
    },
    /// A font with Chinese, Japanese and Korean glyphs.
    Font,
    /// An address of `host`, if code may connect to it.
    Lookup {
        host: String,
        port: Option<u16>,
    },
    Connect {
        host: String,
        port: u16,
        /// The port that a server in the session sees it come from.
        #[serde(default)]
        from: u16,
    },
    /// Takes a port of the session's own loopback. The answer is a handle.
    Bind {
        port: u16,
    },
    Listener {
        handle: u32,
        action: ListenerAction,
    },
    Socket {
        handle: u32,
        action: SocketAction,
    },
    /// The host's trusted certificates, as PEM.
    Certificates,
    /// As PEM, the certificate with which the server answers for the hosts of a `--secret`. Empty if there are none.
    RelayCertificate,
    /// The inner MCP servers and their tools, or only those of one.
    Tools {
        server: Option<String>,
    },
    /// Calls an inner tool with the JSON arguments in the blob.
    CallTool {
        server: String,
        tool: String,
    },
    /// Readies Playwright's driver, if the browser is on.
    PrepareBrowser,
    /// Starts a driver, which lasts as long as its handle.
    StartBrowser,
    Browser {
        handle: u32,
        action: BrowserAction,
    },
    /// Only the resolver may ask this.
    Resolver(ResolverRequest),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PathAction {
    Stat,
    /// Looks up each part of the path in turn. The answer says how many are `folders` on the way, and has the `stat` of
    /// the next, which is the last or is no folder, or else the `code` of its error.
    Trace,
    /// The same. If it ends at a folder that can be read, the blob is its [`Self::Entries`], and `subfolders` has the
    /// `stat` of some of those by name.
    TraceAndList,
    List,
    /// A folder's entries as the blob, each a `struct dirent` of the guest's C library.
    Entries,
    ReadLink,
    /// The `total`, `free` and `available` bytes of the disk that holds the path.
    DiskUsage,
    Open {
        read: bool,
        write: bool,
        append: bool,
    },
    Create {
        mode: u32,
    },
    MakeFolder,
    Remove,
    RemoveFolder,
    Rename {
        to: String,
    },
    #[serde(rename = "change")]
    SetAttributes(SetAttributes),
}

impl PathAction {
    pub fn is_read_only(&self) -> bool {
        matches!(
            self,
            Self::Stat
                | Self::Trace
                | Self::TraceAndList
                | Self::List
                | Self::Entries
                | Self::ReadLink
                | Self::DiskUsage
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HandleAction {
    Stat,
    Read {
        offset: u64,
        len: usize,
    },
    /// Writes the blob.
    Write {
        offset: u64,
    },
    #[serde(rename = "change")]
    SetAttributes(SetAttributes),
    Sync,
    /// Never waits: a conflict is EAGAIN.
    Lock(Lock),
    /// The answer is a lock of someone else's that is in its way, or null.
    TestLock(Lock),
    /// As `flock` does: for the whole file, and for this handle alone. It never waits.
    LockWhole(LockKind),
    Close,
}

/// As `fcntl` has it: it belongs to the guest and not to the handle, and ends when any handle of its file is closed.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Lock {
    pub kind: LockKind,
    pub start: u64,
    /// 0 is for all that follows.
    pub len: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockKind {
    Shared,
    Exclusive,
    Unlocked,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SocketAction {
    /// Waits for some bytes. None means the end.
    Receive,
    /// Sends all of the blob.
    Send,
    ShutDown,
    Close,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListenerAction {
    Listen,
    /// Waits for a connection. The answer is its handle, and the port that it comes from.
    Accept,
    Close,
}

/// Both ways, the bytes are messages of Playwright's protocol, one a line.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrowserAction {
    /// Waits for some bytes. A refusal says why the driver ended.
    Receive,
    /// Sends the blob, which holds whole messages.
    Send,
    Close,
}

/// Times are in milliseconds since 1970.
#[derive(Debug, Serialize, Deserialize)]
pub struct SetAttributes {
    pub size: Option<u64>,
    pub mode: Option<u32>,
    pub atime: Option<f64>,
    pub mtime: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResolverRequest {
    /// The resolver's own library, described as [`Request::Install`] describes a wheel.
    Resolvelib,
    /// What to use in place of a well-known package that cannot run here, if it is one.
    Advice { name: String },
    /// A page of the index, as the blob. The value is its address after any redirects.
    Page { url: String },
    /// Downloads a wheel of the index. The blob is its metadata.
    Wheel { url: String, sha256: Option<String> },
    /// What the lock says of a package.
    Locked { name: String },
    /// Downloads a package of the lock. The blob is its metadata.
    LockedWheel { name: String },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Wanted {
    pub requirements: Vec<String>,
    /// Modules, which count only if a table of the server's knows them.
    pub imports: Vec<String>,
    /// The session's packages and their versions.
    pub installed: BTreeMap<String, String>,
    pub no_deps: bool,
    pub pre: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Resolution {
    pub wheels: Vec<Choice>,
    /// Requirements that are URLs, which the session must fetch for itself.
    pub urls: Vec<String>,
    /// Says of each requirement that did not get its newest release, why not.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Choice {
    pub name: String,
    pub version: String,
    pub sha256: String,
}
