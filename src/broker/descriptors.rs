//! The share of the server's descriptors that guests may have it hold, for their files, locks and connections.
//!
//! The rest is for clients, workers and checkpoints, so that guests which leak cannot keep others from starting.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusal::Refusal;

/// A guest may have this many files, locks or connections whatever others have taken.
const GUARANTEED: usize = 8;
const MAX_PER_GUEST: usize = 512;

pub struct Descriptors {
    pool: Arc<Semaphore>,
    max_per_guest: usize,
}

/// The right to one descriptor, for as long as this value is kept.
pub struct Descriptor {
    _from_pool: Option<OwnedSemaphorePermit>,
}

impl Descriptors {
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as usize;
        Self { pool: Semaphore::new(limit / 2).into(), max_per_guest: (limit / 4).clamp(GUARANTEED, MAX_PER_GUEST) }
    }

    /// Takes a descriptor for a guest that already has `held` of the same kind.
    pub fn take(&self, held: usize) -> Result<Descriptor, Refusal> {
        let limit = self.max_per_guest;
        if held >= limit {
            return Err(Refusal::new("EMFILE", format!("a session may have {limit} open; close some")));
        }
        let exhausted =
            |_| Refusal::new("EMFILE", "sessions have all the files and connections open that this server allows");
        let permit =
            (held >= GUARANTEED).then(|| self.pool.clone().try_acquire_owned().map_err(exhausted)).transpose()?;
        Ok(Descriptor { _from_pool: permit })
    }
}
