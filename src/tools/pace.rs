//! Keeps the reading of files from running ahead of the client that asked for them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

const MAX_READS_AT_ONCE: usize = 4;
/// No file is read for a client that has yet to take this many bytes.
const HIGH_WATER: usize = 8 << 20;

/// There is one for each stream of replies.
pub struct Pace {
    turns: Arc<Semaphore>,
    /// The bytes of replies that the client has yet to take.
    pub untaken: watch::Sender<usize>,
}

impl Pace {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { turns: Semaphore::new(MAX_READS_AT_ONCE).into(), untaken: watch::Sender::new(0) })
    }

    /// Keep the result until the reply is made.
    pub(super) async fn turn(&self) -> OwnedSemaphorePermit {
        let turn = self.turns.clone().acquire_owned().await.expect("the semaphore is never closed");
        let _ = self.untaken.subscribe().wait_for(|untaken| *untaken < HIGH_WATER).await;
        turn
    }
}
