//! The checkpoints of earlier steps, which sessions keep so that `undo` can take variables back.
//!
//! They are the first thing to be given up when memory or processes run short, the oldest of all sessions first.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A checkpoint that may be given up at any time.
pub struct OldCheckpoint<T>(Arc<Mutex<Option<T>>>);

/// All sessions' old checkpoints, oldest first.
pub struct OldCheckpoints<T>(Mutex<VecDeque<Weak<Mutex<Option<T>>>>>);

impl<T: Clone> OldCheckpoint<T> {
    /// Returns `None` once the checkpoint has been given up.
    pub fn get(&self) -> Option<T> {
        self.0.lock().clone()
    }
}

impl<T> OldCheckpoints<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn add(&self, checkpoint: T) -> OldCheckpoint<T> {
        let (old, mut all) = (Arc::new(Mutex::new(Some(checkpoint))), self.0.lock());
        if all.len() == all.capacity() {
            all.retain(|old| old.strong_count() > 0);
        }
        all.push_back(Arc::downgrade(&old));
        OldCheckpoint(old)
    }

    /// Gives up the oldest quarter, and at least one. Returns false if there is none.
    pub fn give_up_some(&self) -> bool {
        let mut all = self.0.lock();
        all.retain(|old| old.strong_count() > 0);
        let count = all.len().div_ceil(4);
        all.drain(..count).filter_map(|old| old.upgrade()).for_each(|old| *old.lock() = None);
        count > 0
    }
}
