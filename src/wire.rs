//! Every message between the server and a guest process.
//!
//! A frame is two little-endian `u32` lengths, a JSON header, and a blob of raw bytes. The server
//! sends [`Order`]s and the guest sends [`Report`]s. The guest is presumed hostile: [`decode`]
//! bounds its frames before buffering them, and their content is only ever a claim.
//!
//! Before its first frame, a new process sends one byte, to which the kernel attaches its identity.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

pub const PREFIX_LEN: usize = 8;
/// The most that the header of a report may hold.
pub const MAX_HEADER: usize = 1 << 20;
/// The most that the blob of a report may hold, unless the process is a clean one.
pub const MAX_BLOB: usize = 16 << 20;
/// The exit status of a guest in which V8 could not allocate.
pub const EXIT_OUT_OF_MEMORY: i32 = 113;
/// Raises `KeyboardInterrupt` in the guest. Follow it with [`Order::Nudge`], in case the guest sleeps.
pub const INTERRUPT: rustix::process::Signal = rustix::process::Signal::INT;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Order {
    /// Starts Python from the snapshot in the blob. With an empty blob, makes that snapshot.
    Boot {
        max_memory: u64,
        /// Where the mounts appear. Requests name a mount by its index here.
        mounts: Vec<String>,
    },
    /// Forks. The child's socket travels with this frame.
    Fork,
    Task(Task),
    /// Lets threads and tasks that a call left behind go on.
    Resume,
    Nudge,
    /// The result of a request, with any bytes in the blob.
    Answer {
        id: u32,
        value: serde_json::Value,
    },
    /// The failure of a request. `code` is the name of an errno.
    Refusal {
        id: u32,
        code: String,
        message: String,
    },
}

/// Work for Python, which reports [`Report::Started`] and in the end [`Report::Done`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "snake_case")]
pub enum Task {
    /// Runs the blob as a notebook cell.
    Cell {
        packages: Vec<String>,
    },
    /// Runs the blob as a cell with globals of its own. The value is its `str` and a newline.
    FreshCell,
    /// Runs the blob as the interpreter's only cell, which reports each value as [`Report::Shown`].
    RichCell,
    /// Runs the blob as `python` would run a file.
    Script {
        filename: String,
        argv: Vec<String>,
    },
    /// Does nothing, and so leaves the guest standing still.
    Pause,
    /// Reports a file's bytes from `offset`, or a folder's [`Listing`], as the payload.
    ReadFile {
        path: String,
        offset: u64,
        limit: usize,
    },
    WriteFile {
        path: String,
    },
    /// For a clean worker: reports the bytecode of the source in the blob as the payload.
    Compile {
        filename: String,
    },
    /// For a clean worker: imports `modules` and exercises them, to become a template.
    Warm {
        modules: Vec<String>,
    },
    /// For a clean worker: reports a [`Resolution`] as the payload.
    Resolve {
        wanted: Wanted,
        index_url: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Report {
    /// The blob is a snapshot of the booted interpreter.
    Snapshot,
    /// Booted and confined, but for `gaps`.
    Ready {
        gaps: Vec<Gap>,
    },
    Started,
    Output {
        stream: Stream,
    },
    Note {
        text: String,
    },
    /// The blob is a picture.
    Picture,
    /// The blob is a value's text, and then its HTML.
    Shown {
        text_len: usize,
    },
    /// The blob is what the task was for. For a file, `size` is that of the whole; for a folder it is absent.
    Payload {
        size: Option<u64>,
    },
    Request {
        id: u32,
        request: Request,
    },
    /// The task ended. The guest now runs nothing until the next task or [`Order::Resume`].
    Done {
        ending: Ending,
        /// Whether threads, tasks or timers are left.
        busy: bool,
    },
    /// The interpreter is beyond use.
    Fatal {
        message: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
    /// The last expression's `repr`.
    Value,
    Traceback,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ending {
    Returned,
    Raised { name: String, message: String },
    Exited { status: i32 },
    Interrupted,
    OutOfMemory,
}

/// What a guest may ask of the broker.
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
    },
    Socket {
        handle: u32,
        action: SocketAction,
    },
    /// The host's trusted certificates, as PEM.
    Certificates,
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
    List,
    ReadLink,
    Open { read: bool, write: bool, append: bool },
    Create { mode: u32 },
    MakeFolder,
    Remove,
    RemoveFolder,
    Rename { to: String },
    Change(Change),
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
    Change(Change),
    Sync,
    Close,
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
pub struct Change {
    pub size: Option<u64>,
    pub mode: Option<u32>,
    pub atime: Option<f64>,
    pub mtime: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResolverRequest {
    /// A page of the index, as the blob.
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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Choice {
    pub name: String,
    pub version: String,
    pub sha256: String,
}

/// A folder's entries: each name, and its size unless it is a folder.
pub type Listing = Vec<(String, Option<u64>)>;

/// A layer of confinement that the system did not provide.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gap {
    pub layer: Layer,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Layer {
    Landlock,
    Seccomp,
    ForkGate,
    MemoryLimit,
}

impl std::fmt::Display for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Landlock => "Landlock",
            Self::Seccomp => "a seccomp allow-list",
            Self::ForkGate => "approval of each fork",
            Self::MemoryLimit => "a kernel memory limit",
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("a message of {0} bytes is over the limit")]
    TooLarge(usize),
    #[error("it kept asking without taking its answers")]
    Flood,
    #[error("a message is malformed")]
    Header(#[from] serde_json::Error),
}

pub fn prefix(header_len: usize, blob_len: usize) -> [u8; PREFIX_LEN] {
    (header_len as u64 | (blob_len as u64) << 32).to_le_bytes()
}

/// The lengths of a frame's header and blob.
pub fn lengths(prefix: [u8; PREFIX_LEN]) -> (usize, usize) {
    let both = u64::from_le_bytes(prefix);
    (both as u32 as usize, (both >> 32) as usize)
}

/// All of a frame but its blob.
pub fn head(message: &impl Serialize, blob_len: usize) -> Vec<u8> {
    let mut head = vec![0; PREFIX_LEN];
    serde_json::to_writer(&mut head, message).expect("wire messages have string keys only");
    let prefix = prefix(head.len() - PREFIX_LEN, blob_len);
    head[..PREFIX_LEN].copy_from_slice(&prefix);
    head
}

/// Takes one report and its blob off `buffer`, or nothing while the frame is incomplete.
pub fn decode(buffer: &mut BytesMut, max_blob: usize) -> Result<Option<(Report, Bytes)>, Malformed> {
    let Some(prefix) = buffer.first_chunk() else { return Ok(None) };
    let (header_len, blob_len) = lengths(*prefix);
    if header_len > MAX_HEADER || blob_len > max_blob {
        return Err(Malformed::TooLarge(header_len + blob_len));
    }
    if buffer.len() < PREFIX_LEN + header_len + blob_len {
        return Ok(None);
    }
    let report = serde_json::from_slice(&buffer[PREFIX_LEN..][..header_len])?;
    buffer.advance(PREFIX_LEN + header_len);
    Ok(Some((report, buffer.split_to(blob_len).freeze())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(report: &Report, blob: &[u8]) -> Vec<u8> {
        [&head(report, blob.len()), blob].concat()
    }

    fn random_bytes(rng: &mut fastrand::Rng, most: usize) -> Vec<u8> {
        (0..rng.usize(..=most)).map(|_| rng.u8(..)).collect()
    }

    /// Feeds `input` in random pieces. Returns the blobs that came out, and whether all was accepted.
    fn feed(rng: &mut fastrand::Rng, mut input: &[u8]) -> (Vec<Bytes>, bool) {
        let (mut buffer, mut blobs) = (BytesMut::new(), Vec::new());
        while !input.is_empty() {
            let (piece, rest) = input.split_at(rng.usize(1..=input.len()));
            buffer.extend_from_slice(piece);
            input = rest;
            loop {
                let before = buffer.len();
                match decode(&mut buffer, MAX_BLOB) {
                    Ok(Some((_, blob))) => {
                        assert!(buffer.len() + blob.len() + PREFIX_LEN < before);
                        blobs.push(blob);
                    }
                    Ok(None) => break assert_eq!(buffer.len(), before),
                    Err(_) => return (blobs, false),
                }
            }
        }
        (blobs, buffer.is_empty())
    }

    #[test]
    fn frames_survive_any_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let blobs: Vec<_> = (0..rng.usize(1..6)).map(|_| Bytes::from(random_bytes(&mut rng, 200))).collect();
            let input: Vec<_> =
                blobs.iter().flat_map(|b| frame(&Report::Output { stream: Stream::Stdout }, b)).collect();
            assert_eq!(feed(&mut rng, &input), (blobs, true));
        }
    }

    #[test]
    fn arbitrary_bytes_yield_no_report() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let noise = random_bytes(&mut rng, 100);
            let with_true_lengths = [&prefix(noise.len(), 0), &noise[..]].concat();
            assert!(feed(&mut rng, &noise).0.is_empty());
            assert_eq!(feed(&mut rng, &with_true_lengths), (vec![], false));
        }
    }

    #[test]
    fn a_damaged_frame_never_yields_more_than_was_sent() {
        let mut rng = fastrand::Rng::with_seed(3);
        let ending = Ending::Raised { name: "E".into(), message: "m".into() };
        let sound = frame(&Report::Done { ending, busy: true }, b"blob");
        for _ in 0..20_000 {
            let mut damaged = sound.clone();
            for _ in 0..rng.usize(1..4) {
                damaged[rng.usize(..sound.len())] = rng.u8(..);
            }
            assert!(feed(&mut rng, &damaged).0.concat().len() <= 4);
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_before_it_arrives() {
        for (header, blob, accepted) in
            [(MAX_HEADER, MAX_BLOB, true), (MAX_HEADER + 1, 0, false), (2, MAX_BLOB + 1, false)]
        {
            assert_eq!(decode(&mut BytesMut::from(&prefix(header, blob)[..]), MAX_BLOB).is_ok(), accepted);
        }
    }

    #[test]
    fn deep_nesting_is_an_error() {
        let header = format!(r#"{{"type":"started","x":{}"#, "[".repeat(100_000));
        let input = [&prefix(header.len(), 0), header.as_bytes()].concat();
        assert!(decode(&mut BytesMut::from(&input[..]), MAX_BLOB).is_err());
    }
}
