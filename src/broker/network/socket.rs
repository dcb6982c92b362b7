//! One TCP connection, held for a guest. The bytes are opaque here: TLS and HTTP run in the guest.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, OwnedSemaphorePermit};
use tokio_util::io::poll_read_buf;
use tokio_util::sync::CancellationToken;

use super::relay::{Relay, Stream};
use crate::broker::answer::Answer;
use crate::broker::descriptors::Descriptor;
use crate::broker::refusal::Refusal;
use crate::wire::SocketAction;

const MAX_READ: usize = 256 << 10;
const RELAY_BUFFER: usize = 64 << 10;
/// How long a relay may go on sending after the guest has closed its end.
const RELAY_LINGER: Duration = Duration::from_secs(2);

/// A connection's place among those of its guest, and among the server's descriptors.
pub type Slot = (OwnedSemaphorePermit, Descriptor);

pub struct Socket {
    /// The host and port that the guest asked for.
    pub peer: String,
    reader: Mutex<ReadHalf<Box<dyn Stream>>>,
    writer: Mutex<WriteHalf<Box<dyn Stream>>>,
    received: AtomicU64,
    limit_mib: u32,
    closed: CancellationToken,
    /// See [`Relay::failure`].
    failure: Arc<OnceLock<Refusal>>,
    /// What it counts against for as long as it lives.
    _slot: Box<dyn Send + Sync>,
}

impl Socket {
    pub(super) fn new(stream: impl Stream, peer: String, limit_mib: u32, slot: impl Send + Sync + 'static) -> Self {
        let (reader, writer) = tokio::io::split(Box::new(stream) as Box<dyn Stream>);
        let (received, closed, failure) = Default::default();
        Self {
            peer,
            reader: reader.into(),
            writer: writer.into(),
            received,
            limit_mib,
            closed,
            failure,
            _slot: Box::new(slot),
        }
    }

    pub(super) fn relayed(stream: TcpStream, relay: Relay, peer: String, limit_mib: u32, slot: Slot) -> Self {
        let (near, far) = tokio::io::duplex(RELAY_BUFFER);
        let mut socket = Self::new(near, peer, limit_mib, ());
        socket.failure = relay.failure.clone();
        let closed = socket.closed.clone();
        tokio::spawn(async move {
            let _slot = slot;
            tokio::select! {
                () = relay.run(far, stream) => {}
                () = async { closed.cancelled().await; tokio::time::sleep(RELAY_LINGER).await } => {}
            }
        });
        socket
    }

    pub async fn act(self: Arc<Self>, action: SocketAction, blob: Bytes) -> Result<Answer, Refusal> {
        let done = |()| Answer::default();
        let outcome = match action {
            SocketAction::Receive => {
                self.closed.run_until_cancelled(self.receive()).await.unwrap_or(Ok(Answer::default()))
            }
            SocketAction::Send => self.writer.lock().await.write_all(&blob).await.map(done).map_err(Refusal::from),
            SocketAction::ShutDown => self.writer.lock().await.shutdown().await.map(done).map_err(Refusal::from),
            // What is being sent still goes out.
            SocketAction::Close => {
                self.closed.cancel();
                return Ok(Answer::default());
            }
        };
        // What a relay passed on before it broke is still good, unless it was its own refusal that broke it.
        let has_bytes = outcome.as_ref().is_ok_and(|answer| !answer.blob.is_empty());
        match self.failure.get().filter(|failure| failure.code == super::FORBIDDEN || !has_bytes) {
            Some(failure) => Err(Refusal::new(failure.code, &failure.message)),
            None => outcome,
        }
    }

    async fn receive(&self) -> Result<Answer, Refusal> {
        let mut reader = self.reader.lock().await;
        let read = std::future::poll_fn(|context| {
            // No buffer is kept while it waits, as most connections are idle.
            let mut bytes = Vec::with_capacity(MAX_READ);
            poll_read_buf(Pin::new(&mut *reader), context, &mut bytes).map_ok(|_| bytes)
        });
        let bytes = read.await?;
        let len = bytes.len() as u64;
        if self.received.fetch_add(len, Ordering::Relaxed) + len > u64::from(self.limit_mib) << 20 {
            let message = format!("a connection may receive {} MiB; raise that with --max-download", self.limit_mib);
            return Err(Refusal::new(super::FORBIDDEN, message));
        }
        Ok(Answer::blob(bytes))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
