//! Tracks how many bytes each owner (the user whom sessions belong to) has in the store, so that `transaction.rs` can
//! enforce `--max-state`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backend::Backend;
use super::record::DATA_FOLDER;

/// Other servers write too, so a measurement is not trusted for longer than this.
const MAX_MEASUREMENT_AGE: Duration = Duration::from_secs(60);

pub struct StorageUsage {
    backend: Arc<Backend>,
    /// By owner: when the usage was measured, and the bytes measured, adjusted by what this server has written and
    /// removed since.
    owners: Mutex<HashMap<String, (Instant, u64)>>,
}

impl StorageUsage {
    pub fn new(backend: Arc<Backend>) -> Self {
        Self { backend, owners: Mutex::default() }
    }

    /// Returns how many bytes `owner` has in the store. Lists the owner's blobs unless a recent measurement exists.
    pub async fn of(&self, owner: &str) -> anyhow::Result<u64> {
        if let Some((_, bytes)) = self.owners.lock().get(owner).filter(|(when, _)| when.elapsed() < MAX_MEASUREMENT_AGE)
        {
            return Ok(*bytes);
        }
        let bytes = self.backend.list(&format!("{DATA_FOLDER}/{owner}")).await?.iter().map(|object| object.len).sum();
        self.owners.lock().insert(owner.into(), (Instant::now(), bytes));
        Ok(bytes)
    }

    /// Records that this server has written (positive `change`) or removed (negative `change`) bytes of `owner`.
    pub fn add(&self, owner: &str, change: i64) {
        if let Some((_, bytes)) = self.owners.lock().get_mut(owner) {
            *bytes = bytes.saturating_add_signed(change);
        }
    }

    /// Discards the measurement of `owner`, so that the next [`Self::of`] measures again.
    pub fn forget(&self, owner: &str) {
        self.owners.lock().remove(owner);
    }
}
