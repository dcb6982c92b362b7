//! How much memory all guests have, and which of them are taking more.
//!
//! Forks share most of their pages, so only the proportional set size adds up, and that is slow to measure. But every
//! new page costs a fault, and those are quick to count. So it is measured only when the faults say that it may be high.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::group::{ProcessGroup, ProcessState};
use crate::os::{Usage, monitor};

/// A measure is made again when this much may have been added, or when it is this old.
const SIGNIFICANT: u64 = 4 << 20;
const FRESH: Duration = Duration::from_secs(1);

pub struct MemoryMonitor {
    group: Arc<ProcessGroup>,
    entries: HashMap<Pid, Entry>,
    measured: (Instant, u64),
    /// The most that has been added since.
    added: u64,
}

struct Entry {
    state: Arc<ProcessState>,
    usage: Usage,
    /// Its spell of work, and the most that it has added in that.
    growth: (u64, u64),
}

pub struct MemoryReading {
    /// It may be too high, unless it is above the threshold that was asked for.
    pub total: u64,
    /// Given only when the total has just been measured.
    pub growing: Vec<GrowingGuest>,
}

/// A guest that is at work for a session.
pub struct GrowingGuest {
    state: Arc<ProcessState>,
    epoch: u64,
    /// What that work has taken.
    pub growth: u64,
}

/// The guest goes on when this is dropped.
pub struct PauseGuard(Arc<ProcessState>);

impl MemoryMonitor {
    pub fn new(group: Arc<ProcessGroup>) -> Self {
        Self { group, entries: HashMap::new(), measured: (Instant::now(), 0), added: 0 }
    }

    /// Blocks.
    pub fn take(&mut self, threshold: u64) -> MemoryReading {
        let has_any_gone = self.count_faults();
        let (when, measured) = self.measured;
        let may_have_changed = has_any_gone || self.added > SIGNIFICANT || when.elapsed() > FRESH;
        if measured + self.added <= threshold || !may_have_changed {
            return MemoryReading { total: measured + self.added, growing: Vec::new() };
        }
        let (mut total, mut growing) = (0, Vec::new());
        for (pid, Entry { state, growth: (epoch, growth), .. }) in &self.entries {
            let Some(share) = monitor::memory_share(*pid) else { continue };
            total += share.proportional_bytes;
            let guest = GrowingGuest { state: state.clone(), epoch: *epoch, growth: share.private_bytes.min(*growth) };
            growing.extend(Some(guest).filter(GrowingGuest::is_still_at_work));
        }
        (self.measured, self.added) = ((Instant::now(), total), 0);
        MemoryReading { total, growing }
    }

    /// Returns whether any guest has gone.
    fn count_faults(&mut self) -> bool {
        let mut earlier = std::mem::take(&mut self.entries);
        for (pid, state) in self.group.members() {
            let Some(usage) = monitor::usage(pid) else { continue };
            // A new fork has its parent's pages, and no faults.
            let new = (Usage { faulted_bytes: 0, ..usage }, (0, 0));
            let (before, (epoch, growth)) = earlier.remove(&pid).map_or(new, |entry| (entry.usage, entry.growth));
            // One fault may bring a huge page.
            let added = (usage.faulted_bytes.saturating_sub(before.faulted_bytes))
                .max(usage.resident_bytes.saturating_sub(before.resident_bytes));
            self.added += added;
            let current_epoch = state.epoch.load(Relaxed);
            let growth = (current_epoch, if epoch == current_epoch { growth + added } else { added });
            self.entries.insert(pid, Entry { state, usage, growth });
        }
        !earlier.is_empty()
    }
}

impl GrowingGuest {
    fn is_still_at_work(&self) -> bool {
        let ProcessState { is_at_work, is_frozen, epoch, .. } = &*self.state;
        is_at_work.load(Relaxed) && !is_frozen.load(Relaxed) && epoch.load(Relaxed) == self.epoch
    }

    pub fn pause(&self) -> PauseGuard {
        self.state.signal(Signal::STOP);
        PauseGuard(self.state.clone())
    }

    /// Kills it, unless its work has ended meanwhile.
    pub fn oom_kill(&self) {
        if self.is_still_at_work() {
            self.state.is_oom_killed.store(true, Relaxed);
            self.state.signal(Signal::KILL);
        }
    }
}

impl Drop for PauseGuard {
    fn drop(&mut self) {
        if !self.0.is_frozen.load(Relaxed) {
            self.0.signal(Signal::CONT);
        }
    }
}
