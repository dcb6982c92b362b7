//! How fast an owner may call, and how many of its calls may wait.

use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::config::SessionConfig;

/// The rate is averaged over this many seconds, so that bursts pass.
const WINDOW: f64 = 10.0;

pub struct Quota {
    rate: f64,
    /// Calls that may be made at once, and when that was worked out.
    allowance: Mutex<(f64, Instant)>,
    queue: Arc<Semaphore>,
    max_queued: usize,
}

impl Quota {
    pub fn new(config: SessionConfig) -> Self {
        let rate = config.max_rate as f64;
        let (allowance, max_queued) = (Mutex::new((rate * WINDOW, Instant::now())), config.max_queued);
        Self { rate, allowance, queue: Arc::new(Semaphore::new(max_queued)), max_queued }
    }

    pub fn count_call(&self) -> anyhow::Result<()> {
        let (calls, since) = &mut *self.allowance.lock();
        let earned = since.elapsed().as_secs_f64() * self.rate;
        *calls = (*calls + earned).min(self.rate * WINDOW);
        *since = Instant::now();
        ensure!(*calls >= 1.0, "too many calls: the limit is {} a second (--max-rate); try again shortly", self.rate);
        *calls -= 1.0;
        Ok(())
    }

    pub fn place_in_queue(&self) -> anyhow::Result<OwnedSemaphorePermit> {
        self.queue.clone().try_acquire_owned().ok().with_context(|| {
            format!(
                "too many calls are waiting: the limit is {} (--max-queued); let some finish first",
                self.max_queued
            )
        })
    }
}
