//! Backpressure for the tools and resources that read files: the server reads no further ahead than the client takes
//! its replies. The transports count the bytes that wait to be sent.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

const MAX_READS_AT_ONCE: usize = 4;
/// No file is read for a client that has yet to take this many bytes of replies.
const HIGH_WATER_BYTES: usize = 8 << 20;

/// The backpressure of one stream of replies.
pub struct Backpressure {
    read_permits: Arc<Semaphore>,
    /// The bytes of replies that the client has yet to take.
    pub unsent_bytes: watch::Sender<usize>,
}

impl Backpressure {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { read_permits: Semaphore::new(MAX_READS_AT_ONCE).into(), unsent_bytes: watch::Sender::new(0) })
    }

    /// Waits until a file may be read. Keep the permit until the reply is made.
    pub(super) async fn read_permit(&self) -> OwnedSemaphorePermit {
        let permit = self.read_permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        let _ = self.unsent_bytes.subscribe().wait_for(|unsent_bytes| *unsent_bytes < HIGH_WATER_BYTES).await;
        permit
    }
}
