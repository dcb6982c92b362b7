//! One TCP connection, held for a guest. The bytes are opaque here: TLS and HTTP run in the guest.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use crate::broker::descriptors::Descriptor;
use crate::broker::{Answer, Refusal};
use crate::wire::SocketAction;

const LONGEST_READ: usize = 256 << 10;

/// A connection's place among those of its guest, and among the server's descriptors.
pub type Slot = (OwnedSemaphorePermit, Descriptor);

pub struct Socket {
    /// The host and port that the guest asked for.
    pub peer: String,
    reader: Mutex<OwnedReadHalf>,
    writer: Mutex<OwnedWriteHalf>,
    received: AtomicU64,
    limit_mib: u32,
    closed: CancellationToken,
    _slot: Slot,
}

impl Socket {
    pub fn new(stream: TcpStream, peer: String, limit_mib: u32, slot: Slot) -> Self {
        let _ = stream.set_nodelay(true);
        let (reader, writer) = stream.into_split();
        Self {
            peer,
            reader: reader.into(),
            writer: writer.into(),
            received: 0.into(),
            limit_mib,
            closed: CancellationToken::new(),
            _slot: slot,
        }
    }

    pub async fn act(self: Arc<Self>, action: SocketAction, blob: Bytes) -> Result<Answer, Refusal> {
        match action {
            SocketAction::Receive => {
                return self.closed.run_until_cancelled(self.receive()).await.unwrap_or(Ok(Answer::default()));
            }
            SocketAction::Send => self.writer.lock().await.write_all(&blob).await?,
            SocketAction::ShutDown => self.writer.lock().await.shutdown().await?,
            // What is being sent still goes out.
            SocketAction::Close => self.closed.cancel(),
        }
        Ok(Answer::default())
    }

    async fn receive(&self) -> Result<Answer, Refusal> {
        let reader = self.reader.lock().await;
        let bytes = loop {
            // The buffer is made only now, as most connections are idle.
            reader.readable().await?;
            let mut bytes = Vec::with_capacity(LONGEST_READ);
            match reader.try_read_buf(&mut bytes) {
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                outcome => break outcome.map(|_| bytes)?,
            }
        };
        let len = bytes.len() as u64;
        if self.received.fetch_add(len, Ordering::Relaxed) + len > u64::from(self.limit_mib) << 20 {
            let message = format!("a connection may receive {} MiB; raise that with --max-download", self.limit_mib);
            return Err(Refusal::new(super::FORBIDDEN, message));
        }
        Ok(Answer::blob(bytes))
    }
}
