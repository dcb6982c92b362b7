//! How many bytes each owner has in the store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backend::Backend;
use super::record::DATA;

/// Other servers write too, so a measure is not trusted for longer than this.
const FRESH: Duration = Duration::from_secs(60);

pub struct Usage {
    backend: Arc<Backend>,
    /// When each was measured, and the measure with what this server has written and removed since.
    owners: Mutex<HashMap<String, (Instant, u64)>>,
}

impl Usage {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self { backend, owners: Mutex::default() }
    }

    pub async fn of(&self, owner: &str) -> anyhow::Result<u64> {
        if let Some((_, bytes)) = self.owners.lock().get(owner).filter(|(when, _)| when.elapsed() < FRESH) {
            return Ok(*bytes);
        }
        let bytes = self.backend.list(&format!("{DATA}/{owner}")).await?.iter().map(|entry| entry.len).sum();
        self.owners.lock().insert(owner.into(), (Instant::now(), bytes));
        Ok(bytes)
    }

    pub fn add(&self, owner: &str, change: i64) {
        if let Some((_, bytes)) = self.owners.lock().get_mut(owner) {
            *bytes = bytes.saturating_add_signed(change);
        }
    }

    /// Has the next question answered by a new measure.
    pub fn forget(&self, owner: &str) {
        self.owners.lock().remove(owner);
    }
}
