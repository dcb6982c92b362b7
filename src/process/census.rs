//! How much memory all guests have, and which of them are taking more.
//!
//! Forks share most of their pages, so only the proportional set size adds up, and that is slow to measure. But every
//! new page costs a fault, and those are quick to count. So it is measured only when the faults say that it may be high.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::family::{Family, Standing};
use crate::os::{Usage, monitor};

/// A measure is made again when this much may have been added, or when it is this old.
const SIGNIFICANT: u64 = 4 << 20;
const FRESH: Duration = Duration::from_secs(1);

pub struct Census {
    family: Arc<Family>,
    entries: HashMap<Pid, Entry>,
    measured: (Instant, u64),
    /// The most that has been added since.
    added: u64,
}

struct Entry {
    standing: Arc<Standing>,
    usage: Usage,
    /// Its spell of work, and the most that it has added in that.
    growth: (u64, u64),
}

pub struct Tally {
    /// It may be too high, unless it is above the threshold that was asked for.
    pub total: u64,
    /// Given only when the total has just been measured.
    pub growers: Vec<Grower>,
}

/// A guest that is at work for a session.
pub struct Grower {
    standing: Arc<Standing>,
    spell: u64,
    /// What that work has taken.
    pub growth: u64,
}

/// The guest goes on when this is dropped.
pub struct HoldUp(Arc<Standing>);

impl Census {
    pub fn new(family: Arc<Family>) -> Self {
        Self { family, entries: HashMap::new(), measured: (Instant::now(), 0), added: 0 }
    }

    /// Blocks.
    pub fn take(&mut self, threshold: u64) -> Tally {
        let has_any_gone = self.count_faults();
        let (when, measured) = self.measured;
        let may_have_changed = has_any_gone || self.added > SIGNIFICANT || when.elapsed() > FRESH;
        if measured + self.added <= threshold || !may_have_changed {
            return Tally { total: measured + self.added, growers: Vec::new() };
        }
        let (mut total, mut growers) = (0, Vec::new());
        for (pid, Entry { standing, growth: (spell, growth), .. }) in &self.entries {
            let Some(share) = monitor::memory_share(*pid) else { continue };
            total += share.proportional_bytes;
            let grower = Grower { standing: standing.clone(), spell: *spell, growth: share.private_bytes.min(*growth) };
            growers.extend(Some(grower).filter(Grower::is_still_at_work));
        }
        (self.measured, self.added) = ((Instant::now(), total), 0);
        Tally { total, growers }
    }

    /// Returns whether any guest has gone.
    fn count_faults(&mut self) -> bool {
        let mut earlier = std::mem::take(&mut self.entries);
        for (pid, standing) in self.family.members() {
            let Some(usage) = monitor::usage(pid) else { continue };
            // A new fork has its parent's pages, and no faults.
            let new = (Usage { faulted_bytes: 0, ..usage }, (0, 0));
            let (before, (spell, growth)) = earlier.remove(&pid).map_or(new, |entry| (entry.usage, entry.growth));
            // One fault may bring a huge page.
            let added = (usage.faulted_bytes.saturating_sub(before.faulted_bytes))
                .max(usage.resident_bytes.saturating_sub(before.resident_bytes));
            self.added += added;
            let current_spell = standing.spell.load(Relaxed);
            let growth = (current_spell, if spell == current_spell { growth + added } else { added });
            self.entries.insert(pid, Entry { standing, usage, growth });
        }
        !earlier.is_empty()
    }
}

impl Grower {
    fn is_still_at_work(&self) -> bool {
        let Standing { is_at_work, is_frozen, spell, .. } = &*self.standing;
        is_at_work.load(Relaxed) && !is_frozen.load(Relaxed) && spell.load(Relaxed) == self.spell
    }

    pub fn hold_up(&self) -> HoldUp {
        self.standing.signal(Signal::STOP);
        HoldUp(self.standing.clone())
    }

    /// Kills it, unless its work has ended meanwhile.
    pub fn condemn(&self) {
        if self.is_still_at_work() {
            self.standing.is_condemned.store(true, Relaxed);
            self.standing.signal(Signal::KILL);
        }
    }
}

impl Drop for HoldUp {
    fn drop(&mut self) {
        if !self.0.is_frozen.load(Relaxed) {
            self.0.signal(Signal::CONT);
        }
    }
}
