//! Every message between the server and a guest process.
//!
//! The server sends [`Order`]s and the guest sends [`Report`]s. The guest is presumed hostile: [`decode`]
//! bounds its frames before buffering them, and their content is only ever a claim.
//!
//! A saved session runs the JavaScript and Python of the build that made it. So messages, like the ops of
//! src/guest/ops.rs, are only ever added to, and a new field of a report has a default.

mod frame;
mod image;
mod request;

pub use frame::*;
pub use image::*;
pub use request::*;
use serde::{Deserialize, Serialize};

/// The exit status of a guest in which V8 could not allocate.
pub const EXIT_OUT_OF_MEMORY: i32 = 113;
/// The most bytes in one [`Report::Output`], as the server renders each at once.
pub const MAX_OUTPUT: usize = 1 << 20;
/// Raises `KeyboardInterrupt` in the guest. Follow it with [`Order::Nudge`], in case the guest sleeps.
pub const INTERRUPT: rustix::process::Signal = rustix::process::Signal::INT;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Order {
    /// Starts Pyodide, and then confines the process. Python itself is started only in a [`Role::ImageMaker`]: the
    /// others get theirs by [`Order::Restore`]. The blob is empty, or that of an earlier [`Report::Ready`].
    Boot {
        role: Role,
        max_memory: u64,
        /// Where the mounts appear. Requests name a mount by its index here.
        mounts: Vec<String>,
        /// The local time zone, unless that is UTC.
        timezone: Option<String>,
        /// For `os.environ`.
        environment: std::collections::BTreeMap<String, String>,
        /// If set, the blob is another build's bundle, to run in place of the embedded files.
        brings_bundle: bool,
    },
    /// Forks. The child's socket travels with this frame.
    Fork {
        role: Role,
    },
    /// Replaces the interpreter with an image, and ends as a task does, with [`Report::Done`]. The blob is the JSON of
    /// a [`Layout`], and the file that it calls lent travels with this frame.
    Restore {
        lent_len: usize,
    },
    /// Reports an image of the interpreter, which must be standing still: each [`Report::Chunk`], and then
    /// [`Report::Saved`]. The blob is the digests of the chunks that need not be sent.
    Save,
    Task(Task),
    /// Lets threads and tasks that a call left behind go on.
    Resume,
    Nudge,
    /// Collects garbage and gives its memory back to the system. It reports nothing.
    Tidy,
    /// A [`Request::ParentRequest`] of one of its children, with that request's blob. [`Report::ParentReply`] answers it.
    #[serde(rename = "errand")]
    ParentRequest {
        child: u32,
        id: u32,
        message: String,
    },
    /// `status` is as Python's `returncode`: a signal's number is negated.
    ChildEnded {
        child: u32,
        status: i32,
    },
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

/// What a guest process is for. It shows in `ps`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Starts Python, to make the image from which the others start.
    ImageMaker,
    /// Has run no user's code, and is forked to make others.
    Template,
    /// Runs a session's calls.
    Session,
    /// A frozen fork of a session, to go back to.
    Checkpoint,
    /// A fork of a checkpoint, which reports its image for the store.
    #[serde(rename = "scribe")]
    Snapshotter,
    /// Runs one program for a session, or for another child.
    Child,
    Compiler,
    Resolver,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::ImageMaker => "image maker",
            Self::Template => "template",
            Self::Session => "session",
            Self::Checkpoint => "checkpoint",
            Self::Snapshotter => "snapshotter",
            Self::Child => "child",
            Self::Compiler => "compiler",
            Self::Resolver => "resolver",
        })
    }
}

/// Work for Python, which reports [`Report::Started`] and in the end [`Report::Done`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "snake_case")]
pub enum Task {
    /// Runs the blob as a notebook cell.
    Cell { packages: Vec<String> },
    /// Runs the blob as a cell with globals of its own. The value is its `str` and a newline.
    FreshCell,
    /// Runs the blob as the interpreter's only cell, which reports each value as [`Report::Shown`].
    RichCell,
    /// Runs the blob as `python` would run a file.
    Script { filename: String, argv: Vec<String> },
    /// For a child: runs the program that the blob describes. Only its parent and it read that.
    Program,
    /// Reports a description of the user's variables as the payload.
    Variables,
    /// Reports the text of a page of the PDF in the call's parcel as the payload, and the page as a picture.
    PdfPage { page: u64 },
    /// Does nothing, and so leaves the guest standing still.
    Pause,
    /// Tells the copy that a fork has made that it is another session from now on.
    Forked,
    /// Does what CPython does at exit: runs the exit handlers and the variables' finalisers, and flushes open files.
    Exit,
    /// Goes through the motions of a cell, and reports nothing. After a fork, each page that a call writes must be
    /// copied first, and this has it done before the call comes.
    Rehearsal,
    /// Reports a file's bytes from `offset`, or a folder's [`Listing`], as the payload.
    ReadFile { path: String, offset: u64, limit: usize },
    WriteFile {
        path: String,
        append: bool,
        /// If given, the file must still have this SHA-256.
        replaces: Option<String>,
    },
    /// Replaces a file with the call's parcel, which has `size` bytes. `path` is as a URL has it, with no first `/`.
    ReceiveFile { path: String, size: u64 },
    /// Copies a file to the call's parcel. `path` is as for [`Task::ReceiveFile`].
    SendFile { path: String },
    /// Writes the blob, which is output too long for its reply, to a new file. Reports the path as the payload.
    KeepOutput,
    /// For a clean worker: reports the bytecode of the source in the blob as the payload.
    Compile { filename: String },
    /// For a clean worker: imports `modules` and exercises them, or with none Python itself, to become a template. Reports as the payload whether
    /// any was new to it, in JSON.
    Warm { modules: Vec<String> },
    /// For a clean worker: reports a [`Resolution`] as the payload.
    Resolve { wanted: Wanted, index_url: Option<String> },
}

impl Task {
    /// Whether undoing it takes nothing from the user.
    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::Variables | Self::ReadFile { .. } | Self::SendFile { .. } | Self::PdfPage { .. })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Report {
    /// The blob is a chunk of the image that is being saved.
    Chunk(ChunkPlace),
    /// The blob lists the image's pieces: for each its length, as a little-endian `u64`, and its chunks' digests.
    Saved {
        /// False if the interpreter holds something that will not come back.
        is_whole: bool,
        /// The hashes of the wheels whose files it may yet ask for.
        wheels: Vec<String>,
    },
    /// In place of [`Report::Saved`]. The interpreter goes on.
    NotSaved {
        message: String,
    },
    /// Booted and confined, but for `gaps`. Any blob is V8's cache of Pyodide's JavaScript, for later boots.
    Ready {
        gaps: Vec<Gap>,
    },
    Started,
    Output {
        stream: Stream,
    },
    /// The import of a package has begun or ended. An interrupt waits for its end.
    Importing {
        active: bool,
    },
    Note {
        text: String,
    },
    /// The note that lists the files which the call wrote.
    FilesWritten {
        text: String,
        /// The absolute paths of those that it names.
        #[serde(default)]
        paths: Vec<String>,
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
        /// A file's absolute path.
        #[serde(default)]
        path: Option<String>,
    },
    Request {
        id: u32,
        request: Request,
    },
    /// The answer to an [`Order::ParentRequest`], with any bytes in the blob. It is passed on unread.
    #[serde(rename = "errand_done")]
    ParentReply {
        id: u32,
        reply: String,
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
        #[serde(default)]
        out_of_memory: bool,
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
