//! The server's end of a guest's socket. Nothing here waits on a guest that does not read.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use bytes::{Buf, Bytes, BytesMut};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::Pid;
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::os::monitor;
use crate::wire::{self, Malformed, Order, Report};

const READ_SIZE: usize = 16 << 10;

pub struct Link {
    socket: UnixStream,
    inbox: BytesMut,
    outbox: VecDeque<Outgoing>,
    reads: u32,
}

struct Outgoing {
    head: Bytes,
    blob: Bytes,
    gift: Option<OwnedFd>,
}

#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("the process ended")]
    Closed,
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl Link {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, inbox: BytesMut::new(), outbox: VecDeque::new(), reads: 0 }
    }

    /// Who is at the other end, by the kernel's word, and the descriptor that it sent.
    pub async fn greeting(&self) -> io::Result<(Option<Pid>, Option<OwnedFd>)> {
        self.socket.async_io(Interest::READABLE, || monitor::read_greeting(&self.socket)).await
    }

    /// Sends what the socket takes now. [`Self::next`] sends the rest.
    pub fn send(&mut self, order: &Order, blob: Bytes, gift: Option<OwnedFd>) {
        self.outbox.push_back(Outgoing { head: wire::head(order, blob.len()).into(), blob, gift });
        // The runtime may not yet know that a new socket is writable.
        let _ = Self::flush(&self.socket, &mut self.outbox);
    }

    /// How many bytes the guest has yet to take.
    pub fn backlog(&self) -> usize {
        self.outbox.iter().map(|frame| frame.head.len() + frame.blob.len()).sum()
    }

    /// The next report. Safe to cancel.
    pub async fn next(&mut self) -> Result<(Report, Bytes), Broken> {
        loop {
            if let Some(frame) = wire::decode(&mut self.inbox)? {
                if frame.1.len() > READ_SIZE {
                    // Lets the grown buffer go with the blob.
                    self.inbox = BytesMut::from(&self.inbox[..]);
                }
                return Ok(frame);
            }
            let Self { socket, outbox, .. } = self;
            tokio::select! {
                _ = socket.async_io(Interest::WRITABLE, || Self::flush(socket, outbox)), if !outbox.is_empty() => continue,
                ready = socket.readable() => ready.map_err(|_| Broken::Closed)?,
            }
            self.inbox.reserve(READ_SIZE);
            match self.socket.try_read_buf(&mut self.inbox) {
                Ok(1..) => self.reads += 1,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.reads = 0,
                Ok(0) | Err(_) => return Err(Broken::Closed),
            }
            // A guest that never stops writing must not starve the others.
            if self.reads % 4 == 3 {
                tokio::task::yield_now().await;
            }
        }
    }

    fn flush(socket: &UnixStream, outbox: &mut VecDeque<Outgoing>) -> io::Result<()> {
        while let Some(next) = outbox.front_mut() {
            let gifts: Vec<_> = next.gift.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !gifts.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&gifts));
            }
            let slices = [IoSlice::new(&next.head), IoSlice::new(&next.blob)];
            match rustix::net::sendmsg(socket, &slices, &mut control, SendFlags::empty()) {
                Ok(sent) => {
                    next.gift = None;
                    (&mut next.head).chain(&mut next.blob).advance(sent);
                    if next.head.is_empty() && next.blob.is_empty() {
                        outbox.pop_front();
                    }
                }
                Err(rustix::io::Errno::AGAIN) => return Err(io::ErrorKind::WouldBlock.into()),
                // The guest is gone, as reading will show.
                Err(_) => outbox.clear(),
            }
        }
        Ok(())
    }
}
