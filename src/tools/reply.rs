//! Makes the results of tools: from plain text, or from transcripts (the output, pictures and notes of calls).

use base64::prelude::*;
use rmcp::model::{CallToolResult, ContentBlock};

use crate::picture::{self, Picture};
use crate::session::{Outcome, Transcript};
pub use crate::text::capped::append;

pub const NO_OUTPUT: &str = "(no output)";

pub fn text(text: impl Into<String>) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(text)])
}

pub fn error(text: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

/// Adds `note`, in square brackets, to the end of the result's first block, or as a new first block if that is no text.
pub fn add_note(result: &mut CallToolResult, note: &str) {
    let note = format!("[{note}]");
    match result.content.first_mut() {
        Some(ContentBlock::Text(block)) if block.text == NO_OUTPUT => block.text = note,
        Some(ContentBlock::Text(block)) => append(&mut block.text, &note),
        _ => result.content.insert(0, ContentBlock::text(note)),
    }
}

/// Makes one result from several transcripts, which share `budget` characters.
pub async fn from_transcripts(transcripts: &[Transcript], budget: usize) -> CallToolResult {
    let share = budget / transcripts.iter().filter(|transcript| !transcript.is_empty()).count().max(1);
    let mut output = String::new();
    transcripts.iter().for_each(|transcript| append(&mut output, &transcript.render(share)));
    let mut result = with_pictures(output, transcripts).await;
    result.is_error =
        Some(transcripts.iter().any(|transcript| transcript.outcome.as_ref().is_some_and(Outcome::is_error)));
    result
}

/// Makes a result of the text `output`, followed by the pictures of `transcripts`.
pub async fn with_pictures(output: String, transcripts: &[Transcript]) -> CallToolResult {
    let mut result = text(if output.is_empty() { NO_OUTPUT.into() } else { output });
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
