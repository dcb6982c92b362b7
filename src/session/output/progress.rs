//! Reads what a running call prints, without taking it from the call's reply.

use crate::session::exec::call::Call;
use crate::text::capped::append;

/// Of each stream, in one message.
const MAX_CHARACTERS: usize = 1000;

#[derive(Default)]
pub struct ProgressReader {
    printed_bytes: usize,
    /// For stdout and stderr: how many characters are in the whole lines that have been told.
    told: [usize; 2],
}

impl ProgressReader {
    /// The call's status, and under it what has been printed since the last time. A line that had not ended by then
    /// comes again, as a progress bar redraws it.
    pub fn news(&mut self, call: &Call) -> String {
        let mut news = call.status();
        let transcript = call.transcript.lock();
        if std::mem::replace(&mut self.printed_bytes, transcript.printed_bytes) == transcript.printed_bytes {
            return news;
        }
        let streams = [&transcript.stdout, &transcript.stderr].into_iter().zip(transcript.redrawable.iter());
        for ((settled, redrawable), told) in streams.zip(&mut self.told) {
            let unsettled = redrawable.peek();
            let total = settled.chars() + unsettled.chars().count();
            // There is less than before if another reply has taken it.
            let new = total.checked_sub(*told).unwrap_or(total);
            let recent: Vec<char> = (settled.last(MAX_CHARACTERS) + &unsettled).chars().collect();
            let newest = &recent[recent.len().saturating_sub(new.min(MAX_CHARACTERS))..];
            *told = total - newest.iter().rev().take_while(|character| **character != '\n').count();
            append(&mut news, &String::from_iter(newest));
        }
        news.trim_end().into()
    }
}
