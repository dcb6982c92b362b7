//! What `read_file`, `write_file` and `edit_file` share: their common arguments, and how they reach a path.
//!
//! The server itself reads a path in a mount (a host folder that is shared with Python). Any other path is in a
//! session's own file system, and takes a call in that session.

use anyhow::{Context, Result, bail, ensure};
use tokio::task::spawn_blocking;

use crate::broker::Content;
use crate::session::{Address, Call, Outcome, SessionGuard, Transcript};
use crate::tools::invocation::Invocation;
use crate::wire::{MAX_BLOB_BYTES, Task};

/// The values of the argument `encoding`.
pub const ENCODINGS: &[&str] = &["utf-8", "base64"];
/// The description of the argument `path`.
pub const PATH_HELP: &str = "An absolute path, or one in the session's working folder.";

/// The file or folder that [`load`] read.
pub struct LoadedPath {
    pub content: Content,
    /// The absolute path.
    pub path: String,
    /// The session that has the file, or `None` if the file was read straight from a mount.
    pub session: Option<SessionGuard>,
}

/// Reads a folder's listing, or up to [`MAX_BLOB_BYTES`] bytes of a file from `offset`.
pub async fn load(invocation: &mut Invocation, address: &Address, path: &str, offset: u64) -> Result<LoadedPath> {
    if let Some((mount, inner)) = invocation.mounts().locate(path) {
        invocation.acquire_read_permit().await?;
        let path = format!("{}/{inner}", mount.point);
        let content = spawn_blocking(move || mount.read(&inner, offset, MAX_BLOB_BYTES)).await??;
        return Ok(LoadedPath { content, path, session: None });
    }
    ensure!(
        invocation.caller.has_default_session() || *address != Address::Absent,
        "it is in no mount, so give the `session` that has it"
    );
    let task = Task::ReadFile { path: path.into(), offset, limit: MAX_BLOB_BYTES };
    let (session, transcript) = run_in_session(invocation, address, task, Vec::new()).await?;
    let content = match transcript.payload.context("the session gave no answer")? {
        (bytes, Some(size)) => Content::File(bytes.into(), size),
        (json, None) => Content::Folder(serde_json::from_slice(&json)?),
    };
    Ok(LoadedPath { content, path: transcript.payload_path.unwrap_or(path.into()), session: Some(session) })
}

/// Runs a file task in the session at `address`. An exception in the guest becomes the error.
pub async fn run_in_session(
    invocation: &mut Invocation,
    address: &Address,
    task: Task,
    input: Vec<u8>,
) -> Result<(SessionGuard, Transcript)> {
    let session = invocation.open(address)?;
    let mut transcript =
        invocation.run_and_requeue_output(&session, Call::new(task, input, invocation.limits())).await?;
    invocation.notes.extend(transcript.take_notes());
    if let Some(Outcome::Raised { message, .. } | Outcome::Failed { message, .. }) = transcript.outcome {
        bail!(message);
    }
    Ok((session, transcript))
}

/// Returns the first `budget` characters and their length in bytes, or `None` if those bytes are not UTF-8 text.
pub fn text_prefix(bytes: &[u8], budget: usize) -> Option<(String, usize)> {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let text: String = valid.chars().take(budget).collect();
    let (len, is_whole) = (text.len(), text.len() == bytes.len() || text.chars().count() == budget);
    (is_whole && !text.contains('\0')).then_some((text, len))
}
