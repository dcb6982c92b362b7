//! What a clean worker asked about packages, and what it was told.
//!
//! Such a worker does the same whenever it is told the same. So what it made, whether a choice of releases or an image,
//! is still right for as long as its requests get the same answers.

use serde::{Deserialize, Serialize};

use crate::broker::{Answer, Refusal, Served};
use crate::cache::key;
use crate::wire::Request;

#[derive(Clone, Serialize, Deserialize)]
pub struct Consultation {
    /// The JSON of a [`Request`].
    request: String,
    /// A hash of the answer, or the code of the refusal.
    outcome: String,
}

impl Consultation {
    /// The request's JSON, if its answer can change from one day or server to the next.
    pub fn subject(request: &Request) -> Option<String> {
        matches!(request, Request::Install(_) | Request::Resolver(_)).then(|| serde_json::to_string(request).ok())?
    }

    pub fn new(request: String, served: &Result<Served, Refusal>) -> Self {
        Self { request, outcome: outcome(served) }
    }

    pub fn request(&self) -> Option<Request> {
        serde_json::from_str(&self.request).ok()
    }

    pub fn matches(&self, served: &Result<Served, Refusal>) -> bool {
        self.outcome == outcome(served)
    }
}

fn outcome(served: &Result<Served, Refusal>) -> String {
    match served {
        Ok(Served::Answer(Answer { value, blob })) => key(value.to_string()) + &key(blob),
        Ok(_) => String::new(),
        Err(refusal) => refusal.code.into(),
    }
}
