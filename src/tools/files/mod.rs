//! `read_file` and `write_file`. Mounts are served directly, and other paths by the session.

pub mod delivery;
pub mod edit;
pub mod lines;
pub mod links;
pub mod listings;
pub mod pdf;
pub mod resources;
pub mod transfers;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use rmcp::model::{CallToolResult, ContentBlock};
use tokio::task::spawn_blocking;

use super::hints::Effect;
use super::invocation::Invocation;
use super::python::session_help;
use super::schema::{Kind, Schema};
use super::{Tool, reply};
use crate::broker::{Content, WriteMode};
use crate::picture::{self, REPLY_BUDGET};
use crate::session::{Address, Call, Outcome, SessionGuard, Transcript};
use crate::wire::{Listing, MAX_BLOB, Task};

const ENCODINGS: &[&str] = &["utf-8", "base64"];
pub const PATH_HELP: &str = "An absolute path, or one in the session's working folder.";

pub const READ_FILE: Tool = Tool {
    name: "read_file",
    title: "Read a file",
    effect: Effect::Reads,
    describe: |_, caller| {
        Schema::new("Reads a file as Python sees it: text, a picture, a page of a PDF, audio, or a folder's listing. For any other file, it says how the user can get it.")
            .required("path", Kind::Text, PATH_HELP)
            .optional("session", Kind::Text, session_help(caller))
            .optional("encoding", Kind::OneOf(ENCODINGS), "base64 returns the exact bytes of any file.")
            .optional("start_line", Kind::Integer, "The first line to return, counted from 1.")
            .optional("end_line", Kind::Integer, "The last line to return.")
            .optional("page", Kind::Integer, "For a PDF: the page, counted from 1. It comes as text and a picture.")
            .optional("offset", Kind::Integer, "The byte to start at, for a file that is too long for one reply.")
    },
    call: |call| Box::pin(read_file(call)),
};

pub const WRITE_FILE: Tool = Tool {
    name: "write_file",
    title: "Write a file",
    effect: Effect::Overwrites,
    describe: |_, caller| {
        Schema::new("Writes a file where Python can read it, replacing any of that name. Missing folders are made.")
            .required("path", Kind::Text, PATH_HELP)
            .required("content", Kind::Text, "The text, or the bytes in base64.")
            .optional("encoding", Kind::OneOf(ENCODINGS), "How content is written. Default utf-8.")
            .optional("append", Kind::Flag, "Add to the end of the file instead.")
            .optional("session", Kind::Text, session_help(caller))
    },
    call: |call| Box::pin(write_file(call)),
};

async fn read_file(invocation: &mut Invocation) -> Result<CallToolResult> {
    let path = invocation.arguments.required_text("path")?;
    let address = invocation.arguments.address("session")?;
    let as_base64 = invocation.arguments.choice("encoding", ENCODINGS)? == Some("base64");
    let offset = invocation.arguments.number("offset")?.unwrap_or(0);
    let (first, last) = (invocation.arguments.number("start_line")?, invocation.arguments.number("end_line")?);
    let page = invocation.arguments.number("page")?;
    invocation.note_unknown_arguments();

    let by_lines = first.or(last).is_some();
    let ways = [by_lines, page.is_some(), as_base64 || offset > 0].into_iter().filter(|is_given| *is_given);
    ensure!(ways.count() <= 1, "give only one of: lines, `page`, or `offset` and `encoding`");
    if by_lines {
        let text = lines::read(invocation, &address, &path, first.unwrap_or(1), last.unwrap_or(u64::MAX)).await;
        return Ok(reply::text(text.with_context(|| format!("cannot read {path}"))?));
    }
    let budget = invocation.limits().max_output;
    let found = load(invocation, &address, &path, offset).await.with_context(|| format!("cannot read {path}"))?;
    let (bytes, size) = match found.content {
        Content::Folder(listing) => return Ok(reply::text(render_listing(listing, budget))),
        Content::File(bytes, size) => (bytes, size),
    };
    if offset == 0 && !as_base64 && pdf::is_pdf(&bytes) {
        let shown = pdf::show(invocation, &address, &found.path, page.unwrap_or(1)).await;
        return shown.with_context(|| format!("cannot show {path}"));
    }
    ensure!(page.is_none(), "`page` is for a PDF, which {path} is not");
    if offset == 0
        && !as_base64
        && let Some(block) = media(&bytes, size).await.with_context(|| format!("cannot show {path}"))?
    {
        return Ok(CallToolResult::success(vec![block]));
    }
    let (text, used) = if as_base64 {
        let used = bytes.len().min(REPLY_BUDGET);
        (BASE64_STANDARD.encode(&bytes[..used]), used)
    } else {
        // An offset may fall within a character.
        let torn = bytes.iter().take(3).take_while(|byte| offset > 0 && *byte & 0xc0 == 0x80).count();
        let Some((text, used)) = text_prefix(&bytes[torn..], budget) else {
            let advice = invocation.how_to_get(&[found.path], found.session.as_deref().map(AsRef::as_ref)).await;
            bail!("{path} ({size} bytes) is not UTF-8 text, a picture or audio; open it with run_python. {advice}");
        };
        (text, torn + used)
    };
    let end = offset + used as u64;
    if end < size {
        invocation.notes.push(format!("Bytes {offset} to {end} of {size}. For more, pass offset {end}."));
    } else if text.is_empty() {
        invocation.notes.push(format!("Nothing to read: the file has {size} bytes."));
    }
    Ok(reply::text(text))
}

async fn write_file(invocation: &mut Invocation) -> Result<CallToolResult> {
    let path = invocation.arguments.required_text("path")?;
    let content = invocation.arguments.required_text("content")?;
    let content = match invocation.arguments.choice("encoding", ENCODINGS)? {
        Some("base64") => {
            let digits: String = content.split_whitespace().collect();
            BASE64_STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).context("`content` is not valid base64")?
        }
        _ => content.into_bytes(),
    };
    let address = invocation.arguments.address("session")?;
    let append = invocation.arguments.flag("append")?;
    invocation.refuse_unknown_arguments()?;

    let done = format!("{} {} bytes to {path}.", if append { "Appended" } else { "Wrote" }, content.len());
    let written = match invocation.mounts().locate(&path) {
        Some((mount, inner)) => {
            let mode = if append { WriteMode::Append } else { WriteMode::Replace };
            spawn_blocking(move || Ok(mount.write(&inner, &content, mode)?)).await?
        }
        None => {
            in_session(invocation, &address, Task::WriteFile { path: path.clone(), append, replaces: None }, content)
                .await
                .map(drop)
        }
    };
    written.with_context(|| format!("cannot write {path}"))?;
    Ok(reply::text(done))
}

/// What is at a path.
pub struct Found {
    pub content: Content,
    /// Absolute.
    path: String,
    /// None if it was read straight from a mount.
    session: Option<SessionGuard>,
}

pub async fn load(invocation: &mut Invocation, address: &Address, path: &str, offset: u64) -> Result<Found> {
    if let Some((mount, inner)) = invocation.mounts().locate(path) {
        invocation.await_room().await?;
        let path = format!("{}/{inner}", mount.point);
        let content = spawn_blocking(move || mount.read(&inner, offset, MAX_BLOB)).await??;
        return Ok(Found { content, path, session: None });
    }
    ensure!(
        invocation.caller.has_default_session() || *address != Address::Absent,
        "it is in no mount, so give the `session` that has it"
    );
    let task = Task::ReadFile { path: path.into(), offset, limit: MAX_BLOB };
    let (session, transcript) = in_session(invocation, address, task, Vec::new()).await?;
    let content = match transcript.payload.context("the session gave no answer")? {
        (bytes, Some(size)) => Content::File(bytes.into(), size),
        (json, None) => Content::Folder(serde_json::from_slice(&json)?),
    };
    Ok(Found { content, path: transcript.payload_path.unwrap_or(path.into()), session: Some(session) })
}

pub async fn in_session(
    invocation: &mut Invocation,
    address: &Address,
    task: Task,
    input: Vec<u8>,
) -> Result<(SessionGuard, Transcript)> {
    let session = invocation.open(address)?;
    let mut transcript = invocation.run_quietly(&session, Call::new(task, input, invocation.limits())).await?;
    invocation.notes.extend(transcript.take_notes());
    if let Some(Outcome::Raised { message, .. } | Outcome::Failed { message, .. }) = transcript.outcome {
        bail!(message);
    }
    Ok((session, transcript))
}

/// A picture or audio block, if the file is one by its bytes. `bytes` is the start of a file of `size`.
pub async fn media(bytes: &[u8], size: u64) -> Result<Option<ContentBlock>> {
    if picture::is_picture(bytes) {
        ensure!(bytes.len() as u64 == size, "it is over 16 MiB; display() it with run_python");
        return Ok(Some(reply::image(&picture::fit_all(vec![bytes.to_vec().into()]).await.remove(0)?)));
    }
    let Some(mime_type) = audio_type(bytes) else { return Ok(None) };
    ensure!(
        size <= REPLY_BUDGET as u64,
        "a reply holds at most {REPLY_BUDGET} bytes of audio; shorten it with run_python"
    );
    Ok(Some(ContentBlock::audio(BASE64_STANDARD.encode(bytes), mime_type)))
}

fn audio_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', ..] => Some("audio/wav"),
        [b'I', b'D', b'3', 2..=4, ..] | [0xff, 0xfb | 0xf3 | 0xf2, ..] => Some("audio/mpeg"),
        [b'O', b'g', b'g', b'S', 0, ..] => Some("audio/ogg"),
        [b'f', b'L', b'a', b'C', 0 | 0x80, ..] => Some("audio/flac"),
        [_, _, _, _, b'f', b't', b'y', b'p', b'M', b'4', b'A', ..] => Some("audio/mp4"),
        _ => None,
    }
}

/// The first `budget` characters and their length in bytes, if those are text.
pub fn text_prefix(bytes: &[u8], budget: usize) -> Option<(String, usize)> {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let text: String = valid.chars().take(budget).collect();
    let (len, is_whole) = (text.len(), text.len() == bytes.len() || text.chars().count() == budget);
    (is_whole && !text.contains('\0')).then_some((text, len))
}

fn render_listing(mut listing: Listing, budget: usize) -> String {
    listing.sort();
    let mut text = String::new();
    for (shown, (name, size)) in listing.iter().enumerate() {
        if text.len() + name.len() > budget {
            return format!("{text}[and {} more entries]", listing.len() - shown);
        }
        text += &size.map_or_else(|| format!("{name}/\n"), |size| format!("{name} ({size} bytes)\n"));
    }
    if text.is_empty() { "(empty folder)".into() } else { text }
}
