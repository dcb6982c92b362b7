//! What all children of one session share, however deep they are: their bounds, and the count of what they have taken.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::broker::Refusal;

const MOST_CHILDREN: usize = 32;
const DEEPEST: usize = 8;

pub struct Household {
    slots: Arc<Semaphore>,
    /// Children run only while their session's own worker is at work.
    pub may_run: watch::Sender<bool>,
    pub accounts: Mutex<Accounts>,
}

#[derive(Default)]
pub struct Accounts {
    /// These two include children that have ended.
    pub cpu: Duration,
    pub time_installing: Duration,
    /// What the session's own worker leaves of its memory. None until that is measured.
    pub memory_left: Option<u64>,
    /// What each living child has taken since it began, by the number of its place.
    memory: HashMap<u64, u64>,
    last_place: u64,
}

/// A child's place in the household, for as long as it is kept.
pub struct Place {
    pub household: Arc<Household>,
    number: u64,
    _slot: OwnedSemaphorePermit,
}

impl Household {
    pub fn new() -> Arc<Self> {
        let slots = Semaphore::new(MOST_CHILDREN).into();
        Arc::new(Self { slots, may_run: watch::Sender::new(false), accounts: Mutex::default() })
    }

    /// `depth` is 1 for a child of the session itself.
    pub fn admit(self: &Arc<Self>, depth: usize) -> Result<Place, Refusal> {
        let refusal = || Refusal::new("EAGAIN", format!("a session may have {MOST_CHILDREN} children, {DEEPEST} deep"));
        let slot = self.slots.clone().try_acquire_owned().ok().filter(|_| depth <= DEEPEST).ok_or_else(refusal)?;
        let mut accounts = self.accounts.lock();
        accounts.last_place += 1;
        Ok(Place { household: self.clone(), number: accounts.last_place, _slot: slot })
    }
}

impl Place {
    /// Notes that this child has `bytes`. False if all together have too much, and this one has most.
    pub fn may_hold(&self, bytes: u64) -> bool {
        let mut accounts = self.household.accounts.lock();
        accounts.memory.insert(self.number, bytes);
        let is_too_much = accounts.memory_left.is_some_and(|left| accounts.memory.values().sum::<u64>() > left);
        !is_too_much || accounts.memory.values().any(|other| *other > bytes)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.household.accounts.lock().memory.remove(&self.number);
    }
}
