//! Turns a transcript into a tool's result.

use base64::prelude::*;
use rmcp::model::{CallToolResult, ContentBlock};

use crate::capped::Capped;
use crate::picture::{self, Picture};
use crate::session::{Outcome, Transcript};

pub const NO_OUTPUT: &str = "(no output)";

pub fn text(text: impl Into<String>) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(text)])
}

pub fn error(text: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

/// Appends `section` on a line of its own.
pub fn append(text: &mut String, section: &str) {
    if !section.is_empty() && !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(section);
}

pub fn add_note(result: &mut CallToolResult, note: &str) {
    let note = format!("[{note}]");
    match result.content.first_mut() {
        Some(ContentBlock::Text(block)) if block.text == NO_OUTPUT => block.text = note,
        Some(ContentBlock::Text(block)) => append(&mut block.text, &note),
        _ => result.content.insert(0, ContentBlock::text(note)),
    }
}

/// Stdout, stderr, the value or the traceback, and then the notes.
pub fn render(transcript: &Transcript, budget: usize) -> String {
    let Transcript { stdout, stderr, value, traceback, notes, outcome, .. } = transcript;
    let [mut text, stderr, value, traceback] = Capped::render_together([stdout, stderr, value, traceback], budget);
    if !stderr.is_empty() {
        append(&mut text, &format!("[stderr]\n{stderr}"));
    }
    append(&mut text, &value);
    append(&mut text, &traceback);
    let ending = match outcome {
        Some(Outcome::Failed { message, .. }) => Some(message.clone()),
        Some(Outcome::Exited(status)) if *status != 0 => {
            Some(format!("SystemExit: exit status {status}. The session goes on."))
        }
        _ => None,
    };
    for note in ending.iter().chain(notes) {
        append(&mut text, &format!("[{note}]"));
    }
    text
}

/// One result for several transcripts, which share the budget.
pub async fn from_transcripts(transcripts: &[Transcript], budget: usize) -> CallToolResult {
    let share = budget / transcripts.iter().filter(|transcript| !transcript.is_empty()).count().max(1);
    let mut all = String::new();
    transcripts.iter().for_each(|transcript| append(&mut all, &render(transcript, share)));
    let mut result = with_pictures(all, transcripts).await;
    result.is_error =
        Some(transcripts.iter().any(|transcript| transcript.outcome.as_ref().is_some_and(Outcome::is_error)));
    result
}

/// A result of `all`, followed by the pictures of `transcripts`.
pub async fn with_pictures(all: String, transcripts: &[Transcript]) -> CallToolResult {
    let mut result = text(if all.is_empty() { NO_OUTPUT.into() } else { all });
    let pictures = transcripts.iter().flat_map(|transcript| transcript.pictures.clone()).collect();
    for picture in picture::fit_all(pictures).await {
        match picture {
            Ok(picture) => result.content.push(image(&picture)),
            Err(error) => add_note(&mut result, &format!("A picture was left out: {error:#}.")),
        }
    }
    if let [ContentBlock::Text(block), pictures @ ..] = &mut result.content[..]
        && block.text == NO_OUTPUT
        && !pictures.is_empty()
    {
        block.text = format!("[{} picture(s)]", pictures.len());
    }
    result
}

pub fn image(picture: &Picture) -> ContentBlock {
    ContentBlock::image(BASE64_STANDARD.encode(&picture.bytes), picture.format.to_mime_type())
}
