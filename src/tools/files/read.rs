//! The tool `read_file`, which returns text, a picture, audio, bytes in base64 or a folder's listing. `lines.rs` reads
//! a range of lines for it, and `pdf.rs` a page of a PDF.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use rmcp::model::{CallToolResult, ContentBlock};

use super::access::{ENCODINGS, PATH_HELP, Source, load, text_prefix};
use super::{lines, pdf};
use crate::broker::Content;
use crate::picture::{self, MAX_REPLY_MEDIA_BYTES};
use crate::tools::hints::Effect;
use crate::tools::invocation::Invocation;
use crate::tools::python::session_help;
use crate::tools::schema::{ArgumentType, Schema};
use crate::tools::{Tool, reply};
use crate::wire::FolderEntries;

pub const READ_FILE: Tool = Tool {
    name: "read_file",
    title: "Read a file",
    effect: Effect::Reads,
    describe: |_, caller| {
        Schema::new(
            "Reads a file as Python sees it: text, a picture, a page of a PDF, audio, or a folder's listing. For any \
             other file, it says how the user can get it.",
        )
        .required("path", ArgumentType::Text, PATH_HELP)
        .optional("session", ArgumentType::Text, session_help(caller))
        .optional("encoding", ArgumentType::OneOf(ENCODINGS), "base64 returns the exact bytes of any file.")
        .optional("start_line", ArgumentType::Integer, "The first line to return, counted from 1.")
        .optional("end_line", ArgumentType::Integer, "The last line to return.")
        .optional("page", ArgumentType::Integer, "For a PDF: the page, counted from 1. It comes as text and a picture.")
        .optional("offset", ArgumentType::Integer, "The byte to start at, for a file that is too long for one reply.")
        .optional("before_step", ArgumentType::Integer, "Read a shared file as it was just before this step.")
    },
    call: |call| Box::pin(read_file(call)),
};

async fn read_file(invocation: &mut Invocation) -> Result<CallToolResult> {
    let path = invocation.arguments.required_text("path")?;
    let address = invocation.arguments.address("session")?;
    let as_base64 = invocation.arguments.choice("encoding", ENCODINGS)? == Some("base64");
    let offset = invocation.arguments.number("offset")?.unwrap_or(0);
    let (first, last) = (invocation.arguments.number("start_line")?, invocation.arguments.number("end_line")?);
    let page = invocation.arguments.number("page")?;
    let source = Source { address: &address, path: &path, before_step: invocation.arguments.number("before_step")? };
    invocation.note_unknown_arguments();

    let by_lines = first.or(last).is_some();
    let selectors = [by_lines, page.is_some(), as_base64 || offset > 0].into_iter().filter(|is_given| *is_given);
    ensure!(selectors.count() <= 1, "give only one of: lines, `page`, or `offset` and `encoding`");
    if by_lines {
        let text = lines::read(invocation, source, first.unwrap_or(1), last.unwrap_or(u64::MAX)).await;
        return Ok(reply::text(text.with_context(|| format!("cannot read {path}"))?));
    }
    let budget = invocation.limits().max_output;
    let loaded = load(invocation, source, offset).await.with_context(|| format!("cannot read {path}"))?;
    let (bytes, size) = match loaded.content {
        Content::Folder(listing) => return Ok(reply::text(render_listing(listing, budget))),
        Content::File(bytes, size) => (bytes, size),
    };
    if offset == 0 && !as_base64 && pdf::is_pdf(&bytes) {
        let old_version = source.before_step.map(|_| (&bytes[..], size));
        let shown = pdf::show(invocation, &address, &loaded.path, old_version, page.unwrap_or(1)).await;
        return shown.with_context(|| format!("cannot show {path}"));
    }
    ensure!(page.is_none(), "`page` is for a PDF, which {path} is not");
    if offset == 0
        && !as_base64
        && let Some(block) = media_block(&bytes, size).await.with_context(|| format!("cannot show {path}"))?
    {
        return Ok(CallToolResult::success(vec![block]));
    }
    let (text, used) = if as_base64 {
        let used = bytes.len().min(MAX_REPLY_MEDIA_BYTES);
        (BASE64_STANDARD.encode(&bytes[..used]), used)
    } else {
        // An offset may fall within a character.
        let partial_bytes = bytes.iter().take(3).take_while(|byte| offset > 0 && *byte & 0xc0 == 0x80).count();
        let Some((text, used)) = text_prefix(&bytes[partial_bytes..], budget) else {
            ensure!(
                source.before_step.is_none(),
                "that version of {path} ({size} bytes) is not UTF-8 text, a picture or audio; read it as base64, or restore \
                 it with manage_session's undo"
            );
            let advice = invocation.how_to_get(&[loaded.path], loaded.session.as_deref().map(AsRef::as_ref)).await;
            bail!("{path} ({size} bytes) is not UTF-8 text, a picture or audio; open it with run_python. {advice}");
        };
        (text, partial_bytes + used)
    };
    let end = offset + used as u64;
    if end < size {
        invocation.notes.push(format!("Bytes {offset} to {end} of {size}. For more, pass offset {end}."));
    } else if text.is_empty() {
        invocation.notes.push(format!("Nothing to read: the file has {size} bytes."));
    }
    Ok(reply::text(text))
}

/// Returns a picture or audio block, or `None` if the file's bytes show that it is neither. `bytes` is the start of a
/// file of `size` bytes.
pub async fn media_block(bytes: &[u8], size: u64) -> Result<Option<ContentBlock>> {
    if picture::is_picture(bytes) {
        ensure!(bytes.len() as u64 == size, "it is over 16 MiB; display() it with run_python");
        return Ok(Some(reply::image(&picture::fit_all(vec![bytes.to_vec().into()]).await.remove(0)?)));
    }
    let Some(mime_type) = audio_type(bytes) else { return Ok(None) };
    ensure!(
        size <= MAX_REPLY_MEDIA_BYTES as u64,
        "a reply holds at most {MAX_REPLY_MEDIA_BYTES} bytes of audio; shorten it with run_python"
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

fn render_listing(mut listing: FolderEntries, budget: usize) -> String {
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
