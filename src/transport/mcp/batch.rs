//! The replies to one batch, which go out together and so must all be held.

use serde::Serialize;
use serde_json::Value;

use super::inbound;

const LARGEST: usize = 32 << 20;
const TOO_LARGE: &str =
    "the replies to one batch may hold 32 MiB, so this one was dropped; send fewer requests at once";

#[derive(Default)]
pub struct BatchReplies(String);

impl BatchReplies {
    pub fn add(&mut self, id: &Value, reply: &impl Serialize) {
        let Ok(mut text) = serde_json::to_string(reply) else { return };
        if self.0.len() + text.len() > LARGEST {
            text = inbound::error(id, rmcp::model::ErrorCode::INTERNAL_ERROR, TOO_LARGE).to_string();
        }
        self.0.push(if self.0.is_empty() { '[' } else { ',' });
        self.0 += &text;
    }

    /// None if there is no reply.
    pub fn into_json(self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0 + "]")
    }
}
