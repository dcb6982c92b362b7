//! One connection, which the broker holds for a guest or a browser. The bytes are opaque here: TLS and HTTP run in the
//! guest or browser.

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

use super::policy::FORBIDDEN;
use super::relay::{ApiKeyRelay, ByteStream};
use crate::broker::answer::Answer;
use crate::broker::descriptors::Descriptor;
use crate::broker::refusal::Refusal;
use crate::wire::SocketAction;

const MAX_READ_BYTES: usize = 256 << 10;
const RELAY_BUFFER_BYTES: usize = 64 << 10;
/// How long a relay may go on sending after the guest has closed its end.
const RELAY_LINGER: Duration = Duration::from_secs(2);

/// What a connection counts against: its guest's limit on connections, and the server's limit on descriptors.
pub type ConnectionPermits = (OwnedSemaphorePermit, Descriptor);

pub struct Socket {
    /// The host and port that the guest asked for.
    pub peer: String,
    reader: Mutex<ReadHalf<Box<dyn ByteStream>>>,
    writer: Mutex<WriteHalf<Box<dyn ByteStream>>>,
    received: AtomicU64,
    /// How much the connection may receive in all.
    max_download_mib: u32,
    closed: CancellationToken,
    /// Why the relay that inserts API keys ended the connection. Never set on a connection without a relay.
    failure: Arc<OnceLock<Refusal>>,
    /// The permits that the connection holds for as long as it lives.
    _permits: Box<dyn Send + Sync>,
}

impl Socket {
    pub(super) fn new(
        stream: impl ByteStream,
        peer: String,
        max_download_mib: u32,
        permits: impl Send + Sync + 'static,
    ) -> Self {
        let (reader, writer) = tokio::io::split(Box::new(stream) as Box<dyn ByteStream>);
        let (received, closed, failure) = Default::default();
        Self {
            peer,
            reader: reader.into(),
            writer: writer.into(),
            received,
            max_download_mib,
            closed,
            failure,
            _permits: Box::new(permits),
        }
    }

    /// Returns a socket whose bytes pass through `relay`, which runs in a task of its own, on their way to `stream`.
    pub(super) fn relayed(
        stream: TcpStream,
        relay: ApiKeyRelay,
        peer: String,
        max_download_mib: u32,
        permits: ConnectionPermits,
    ) -> Self {
        let (guest_end, relay_end) = tokio::io::duplex(RELAY_BUFFER_BYTES);
        let mut socket = Self::new(guest_end, peer, max_download_mib, ());
        socket.failure = relay.failure.clone();
        let closed = socket.closed.clone();
        tokio::spawn(async move {
            let _permits = permits;
            tokio::select! {
                () = relay.run(relay_end, stream) => {}
                () = async { closed.cancelled().await; tokio::time::sleep(RELAY_LINGER).await } => {}
            }
        });
        socket
    }

    /// Performs one socket operation. `blob` holds the bytes to send. An empty answer to `Receive` means the end.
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
        // Bytes that a relay passed on before it failed are still delivered, unless the failure is a refusal by policy.
        let has_bytes = outcome.as_ref().is_ok_and(|answer| !answer.blob.is_empty());
        match self.failure.get().filter(|failure| failure.code == FORBIDDEN || !has_bytes) {
            Some(failure) => Err(Refusal::new(failure.code, &failure.message)),
            None => outcome,
        }
    }

    async fn receive(&self) -> Result<Answer, Refusal> {
        let mut reader = self.reader.lock().await;
        let read = std::future::poll_fn(|context| {
            // No buffer is kept while the read waits, as most connections are idle.
            let mut bytes = Vec::with_capacity(MAX_READ_BYTES);
            poll_read_buf(Pin::new(&mut *reader), context, &mut bytes).map_ok(|_| bytes)
        });
        let bytes = read.await?;
        let len = bytes.len() as u64;
        if self.received.fetch_add(len, Ordering::Relaxed) + len > u64::from(self.max_download_mib) << 20 {
            let message =
                format!("a connection may receive {} MiB; raise that with --max-download", self.max_download_mib);
            return Err(Refusal::new(FORBIDDEN, message));
        }
        Ok(Answer::blob(bytes))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
