//! Reads what a running call prints, without taking it from the call's reply. The tools send that text in MCP progress
//! notifications.

use crate::session::exec::call::Call;
use crate::text::capped::append;

/// The most characters of each stream in one message.
const MAX_STREAM_CHARS: usize = 1000;

#[derive(Default)]
pub struct ProgressReader {
    /// How many bytes the call had printed at the last message.
    printed_bytes: usize,
    /// For stdout and stderr: how many characters are in the whole lines that earlier messages have shown.
    reported_chars: [usize; 2],
}

impl ProgressReader {
    /// Returns the call's status, and under it what has been printed since the last message. A line that had not ended
    /// by then comes again, as a progress bar redraws it.
    pub fn next_message(&mut self, call: &Call) -> String {
        let mut message = call.status();
        let transcript = call.transcript.lock();
        if std::mem::replace(&mut self.printed_bytes, transcript.printed_bytes) == transcript.printed_bytes {
            return message;
        }
        let streams = [&transcript.stdout, &transcript.stderr].into_iter().zip(transcript.redrawable.iter());
        for ((final_text, redrawable), reported_chars) in streams.zip(&mut self.reported_chars) {
            let redrawable_text = redrawable.peek();
            let total = final_text.chars() + redrawable_text.chars().count();
            // The total is less than before if another reply has taken the output.
            let new_chars = total.checked_sub(*reported_chars).unwrap_or(total);
            let recent: Vec<char> = (final_text.last(MAX_STREAM_CHARS) + &redrawable_text).chars().collect();
            let newest = &recent[recent.len().saturating_sub(new_chars.min(MAX_STREAM_CHARS))..];
            *reported_chars = total - newest.iter().rev().take_while(|character| **character != '\n').count();
            append(&mut message, &String::from_iter(newest));
        }
        message.trim_end().into()
    }
}
