//! Collects the replies to one JSON-RPC batch, for `pipe.rs` and `streamable.rs`. The replies go out together and so
//! must all be held in memory, which is why their total size is limited.

use serde::Serialize;
use serde_json::Value;

use super::inbound;

const MAX_BATCH_REPLY_BYTES: usize = 32 << 20;
const BATCH_REPLIES_TOO_LARGE: &str =
    "the replies to one batch may hold 32 MiB, so this one was dropped; send fewer requests at once";

/// The JSON array of the replies so far, without its closing bracket.
#[derive(Default)]
pub struct BatchReplies(String);

impl BatchReplies {
    /// Appends `reply`, or an error for the request `id` if the reply does not fit.
    pub fn add(&mut self, id: &Value, reply: &impl Serialize) {
        let Ok(mut text) = serde_json::to_string(reply) else { return };
        if self.0.len() + text.len() > MAX_BATCH_REPLY_BYTES {
            text = inbound::error(id, rmcp::model::ErrorCode::INTERNAL_ERROR, BATCH_REPLIES_TOO_LARGE).to_string();
        }
        self.0.push(if self.0.is_empty() { '[' } else { ',' });
        self.0 += &text;
    }

    /// Returns the JSON array, or `None` if no reply was added.
    pub fn into_json(self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0 + "]")
    }
}
