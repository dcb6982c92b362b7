//! What all children of one session share, however deep they are: their bounds, and the count of what they have taken.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::broker::Refusal;

const MAX_CHILDREN: usize = 32;
const DEEPEST: usize = 8;

pub struct SubprocessBudget {
    slots: Arc<Semaphore>,
    /// Children run only while their session's own worker is at work.
    pub may_run: watch::Sender<bool>,
    pub usage: Mutex<SubprocessUsage>,
}

#[derive(Default)]
pub struct SubprocessUsage {
    /// These two include children that have ended.
    pub cpu: Duration,
    pub time_installing: Duration,
    /// What the session's own worker leaves of its memory. None until that is measured.
    pub memory_left: Option<u64>,
    /// What each living child has taken since it began, by the number of its place.
    memory: HashMap<u64, u64>,
    last_slot: u64,
}

/// A child's place in the household, for as long as it is kept.
pub struct SubprocessSlot {
    pub budget: Arc<SubprocessBudget>,
    number: u64,
    _slot: OwnedSemaphorePermit,
}

impl SubprocessBudget {
    pub fn new() -> Arc<Self> {
        let slots = Semaphore::new(MAX_CHILDREN).into();
        Arc::new(Self { slots, may_run: watch::Sender::new(false), usage: Mutex::default() })
    }

    /// `depth` is 1 for a child of the session itself.
    pub fn admit(self: &Arc<Self>, depth: usize) -> Result<SubprocessSlot, Refusal> {
        let refusal = || Refusal::new("EAGAIN", format!("a session may have {MAX_CHILDREN} children, {DEEPEST} deep"));
        let slot = self.slots.clone().try_acquire_owned().ok().filter(|_| depth <= DEEPEST).ok_or_else(refusal)?;
        let mut usage = self.usage.lock();
        usage.last_slot += 1;
        Ok(SubprocessSlot { budget: self.clone(), number: usage.last_slot, _slot: slot })
    }
}

impl SubprocessSlot {
    /// Notes that this child has `bytes`. False if all together have too much, and this one has most.
    pub fn record_memory(&self, bytes: u64) -> bool {
        let mut usage = self.budget.usage.lock();
        usage.memory.insert(self.number, bytes);
        let is_too_much = usage.memory_left.is_some_and(|left| usage.memory.values().sum::<u64>() > left);
        !is_too_much || usage.memory.values().any(|other| *other > bytes)
    }
}

impl Drop for SubprocessSlot {
    fn drop(&mut self) {
        self.budget.usage.lock().memory.remove(&self.number);
    }
}
