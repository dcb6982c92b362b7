//! The result of a request that a guest made, as it goes back to the guest.

use bytes::Bytes;
use serde_json::Value;

#[derive(Default)]
pub struct Answer {
    pub value: Value,
    pub blob: Bytes,
}

impl Answer {
    pub fn value(value: impl Into<Value>) -> Self {
        Self { value: value.into(), blob: Bytes::new() }
    }

    pub fn blob(blob: impl Into<Bytes>) -> Self {
        let blob = blob.into();
        Self { value: blob.len().into(), blob }
    }
}
