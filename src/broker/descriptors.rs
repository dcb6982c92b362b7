//! The share of the server's descriptors that guests may have it hold, for their files, locks and connections.
//!
//! The rest is for clients, workers and checkpoints, so that guests which leak cannot keep others from starting.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refusal::Refusal;

/// A guest may have this many of each kind whatever others have taken.
const GUARANTEED: usize = 8;
const MAX_OF_A_GUEST: usize = 512;

pub struct Descriptors {
    pool: Arc<Semaphore>,
    most_of_a_guest: usize,
}

/// The right to one descriptor, for as long as it is kept.
pub struct Descriptor {
    _from_pool: Option<OwnedSemaphorePermit>,
}

impl Descriptors {
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as usize;
        Self { pool: Semaphore::new(limit / 2).into(), most_of_a_guest: (limit / 4).clamp(GUARANTEED, MAX_OF_A_GUEST) }
    }

    /// For a guest that has `held` of that kind already.
    pub fn take(&self, held: usize) -> Result<Descriptor, Refusal> {
        let most = self.most_of_a_guest;
        if held >= most {
            return Err(Refusal::new("EMFILE", format!("a session may have {most} open; close some")));
        }
        let spent =
            |_| Refusal::new("EMFILE", "sessions have all the files and connections open that this server allows");
        let permit = (held >= GUARANTEED).then(|| self.pool.clone().try_acquire_owned().map_err(spent)).transpose()?;
        Ok(Descriptor { _from_pool: permit })
    }
}
