//! Reads a range of a file's lines, for `read_file` (`read.rs`) with `start_line` or `end_line`.

use anyhow::{Context, Result, bail, ensure};

use super::access::{Source, load, text_prefix};
use crate::broker::Content;
use crate::tools::invocation::Invocation;

/// Returns the lines from `first` to `last`, which count from 1 and are both included. Adds a note to `invocation` that
/// says which lines are shown.
pub async fn read(invocation: &mut Invocation, source: Source<'_>, first: u64, last: u64) -> Result<String> {
    ensure!(first >= 1, "lines count from 1");
    ensure!(first <= last, "end_line is before start_line");
    let budget = invocation.limits().max_output;
    // `line` is the number of the line at `offset`, and `start` the offset of the first one that is wanted.
    let (mut wanted, mut offset, mut line, mut start) = (Vec::new(), 0, 1, 0);
    let total = loop {
        let Content::File(bytes, size) = load(invocation, source, offset).await?.content else {
            bail!("it is a folder")
        };
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if line < first {
                start += piece.len() as u64;
            } else if line <= last {
                // No character has more than four bytes.
                wanted.extend(piece.iter().take((4 * budget + 4).saturating_sub(wanted.len())));
            }
            line += u64::from(piece.ends_with(b"\n"));
        }
        offset += bytes.len() as u64;
        if offset >= size || bytes.is_empty() {
            break Some(line - u64::from(bytes.last().is_none_or(|byte| *byte == b'\n')));
        }
        if line > last || wanted.len() > 4 * budget {
            break None;
        }
        ensure!(!invocation.is_reply_unwanted(), "cancelled");
    };
    if let Some(total) = total.filter(|total| first > (*total).max(1)) {
        bail!("it has only {total} line(s)");
    }

    let (mut text, used) = text_prefix(&wanted, budget).context("it is not UTF-8 text; open it with run_python")?;
    let is_cut = used < wanted.len();
    if is_cut {
        let Some(end) = text.rfind('\n') else {
            let next = start + used as u64;
            invocation
                .notes
                .push(format!("Line {first} is too long for one reply. For more, pass offset {next} and no lines."));
            return Ok(text);
        };
        text.truncate(end + 1);
    }
    let end = first + text.lines().count() as u64 - 1;
    let of_total = total.map(|total| format!(" of {total}")).unwrap_or_default();
    let more = if is_cut { format!(" For more, pass start_line {}.", end + 1) } else { String::new() };
    invocation.notes.push(if text.is_empty() {
        "The file is empty.".into()
    } else {
        format!("Lines {first} to {end}{of_total}.{more}")
    });
    Ok(text)
}
