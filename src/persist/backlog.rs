//! Counts the saves that all sessions are waiting for, and estimates how long one more would take. The server has one
//! [`SaveBacklog`], which each session's `Saver` (`saver.rs`) consults.
//!
//! No answered call may stay unsaved for more than five seconds. A reply goes out before its save only while that save
//! is expected well within that time. Otherwise the reply waits for the save, which slows the calls to the store's
//! pace.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

/// A save begins this long after a reply, so that a burst of calls costs only one save.
pub const SAVE_DELAY: Duration = Duration::from_millis(500);
/// A reply goes out before its save only if the save is expected within this time. The limit is low because a call may
/// have to wait for the save in progress and then for its own, and because a desktop client kills the server four
/// seconds after the client quits.
pub const MAX_EXPECTED_LAG: Duration = Duration::from_secs(2);
/// Each save in progress takes a process, and some tens of megabytes in the server.
const MAX_CONCURRENT_SAVES: u32 = 4;
/// A low estimate of how fast changed memory is hashed, compressed and written.
const BYTES_PER_SECOND: f64 = 100e6;

/// The saves of all sessions that are waiting or in progress.
pub struct SaveBacklog {
    totals: Mutex<BacklogTotals>,
    /// Has one permit for each save that may run at once.
    permits: Semaphore,
    cores: usize,
    /// Cancelled once the server may be killed at any moment. Saves then begin without delay.
    pub urgent: CancellationToken,
}

struct BacklogTotals {
    saves: u32,
    changed_bytes: u64,
    /// How long recent saves took, apart from the time for their changed bytes. This estimate rises at once and falls
    /// slowly.
    fixed_cost: Duration,
}

/// Counts one save in the backlog until the ticket is dropped.
pub struct BacklogTicket {
    backlog: Arc<SaveBacklog>,
    changed_bytes: u64,
}

fn time_to_write(bytes: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND)
}

impl SaveBacklog {
    pub fn new() -> Arc<Self> {
        // The first estimate is high because a server's first save also writes the base image.
        let totals = BacklogTotals { saves: 0, changed_bytes: 0, fixed_cost: Duration::from_millis(500) }.into();
        Arc::new(Self {
            totals,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            permits: Semaphore::new(MAX_CONCURRENT_SAVES as usize),
            urgent: CancellationToken::new(),
        })
    }

    /// Adds a save of about `changed_bytes` to the backlog.
    pub fn ticket(self: &Arc<Self>, changed_bytes: u64) -> BacklogTicket {
        let mut totals = self.totals.lock();
        totals.saves += 1;
        totals.changed_bytes += changed_bytes;
        BacklogTicket { backlog: self.clone(), changed_bytes }
    }

    /// Estimates the time until the newest ticket's save has ended. Saves share the cores with the running calls.
    pub fn expected_lag(&self, running_calls: usize) -> Duration {
        let totals = self.totals.lock();
        let work =
            totals.fixed_cost * totals.saves.div_ceil(MAX_CONCURRENT_SAVES) + time_to_write(totals.changed_bytes);
        SAVE_DELAY + work * (1 + running_calls / self.cores) as u32
    }

    /// Returns whether so few saves are waiting that one could skip [`SAVE_DELAY`] without overtaking the others.
    pub fn is_short(&self) -> bool {
        self.totals.lock().saves <= MAX_CONCURRENT_SAVES
    }

    /// Waits until another save may run. Saves get their permits in the order in which they ask.
    pub async fn acquire_permit(&self) -> SemaphorePermit<'_> {
        self.permits.acquire().await.expect("the semaphore is never closed")
    }
}

impl BacklogTicket {
    /// Makes `self` the ticket of a single save that covers the changes of both tickets.
    pub fn merge(&mut self, mut other: Self) {
        self.changed_bytes += std::mem::take(&mut other.changed_bytes);
    }

    /// Ends the ticket of a save that succeeded, and updates the backlog's estimate with the time that the save `took`.
    pub fn finish(self, took: Duration) {
        let cost = took.saturating_sub(time_to_write(self.changed_bytes));
        let mut totals = self.backlog.totals.lock();
        totals.fixed_cost = cost.max((totals.fixed_cost * 3 + cost) / 4);
    }
}

impl Drop for BacklogTicket {
    fn drop(&mut self) {
        let mut totals = self.backlog.totals.lock();
        totals.saves -= 1;
        totals.changed_bytes -= self.changed_bytes;
    }
}
