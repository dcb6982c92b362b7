//! A private loopback network for one session and its child processes, so that code can run a server and connect to it.
//! The broker uses it when a guest binds a port or connects to one. It is all in memory: no port of the host is opened.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use url::Host;

use super::policy::parse_host;
use super::socket::Socket;
use crate::broker::refusal::Refusal;

const MAX_PORTS: usize = 64;
const MAX_CONNECTIONS: usize = 256;
/// The buffer of a connection in each direction.
const BUFFER_BYTES: usize = 64 << 10;

/// The ports that one session has bound.
pub struct Loopback {
    ports: Mutex<HashMap<u16, Weak<Listener>>>,
    connection_permits: Arc<Semaphore>,
}

/// A connection that is yet to be accepted, and the port that it comes from.
type PendingConnection = (Socket, u16);

/// A bound port, with its queue of connections that are yet to be accepted.
pub struct Listener {
    is_listening: AtomicBool,
    pending_sender: mpsc::UnboundedSender<PendingConnection>,
    pending_receiver: tokio::sync::Mutex<mpsc::UnboundedReceiver<PendingConnection>>,
    closed: CancellationToken,
}

fn is_local(name: &str) -> bool {
    match parse_host(name) {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    }
}

impl Loopback {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { ports: Mutex::default(), connection_permits: Semaphore::new(MAX_CONNECTIONS).into() })
    }

    fn listener(&self, port: u16) -> Option<Arc<Listener>> {
        self.ports.lock().get(&port)?.upgrade().filter(|listener| !listener.closed.is_cancelled())
    }

    pub fn bind(&self, port: u16) -> Result<Arc<Listener>, Refusal> {
        if self.listener(port).is_some() {
            return Err(Refusal::new("EADDRINUSE", "Address already in use"));
        }
        let mut ports = self.ports.lock();
        ports.retain(|_, listener| listener.upgrade().is_some_and(|listener| !listener.closed.is_cancelled()));
        if ports.len() >= MAX_PORTS {
            return Err(Refusal::new("EMFILE", format!("a session may have {MAX_PORTS} ports bound")));
        }
        let ((pending_sender, pending_receiver), (is_listening, closed)) =
            (mpsc::unbounded_channel(), Default::default());
        let listener =
            Arc::new(Listener { is_listening, pending_sender, pending_receiver: pending_receiver.into(), closed });
        ports.insert(port, Arc::downgrade(&listener));
        Ok(listener)
    }

    /// Connects to a port that the session has bound. Returns `None` if the session has not bound that address, in
    /// which case the address is the host's.
    pub fn connect(&self, name: &str, port: u16, from_port: u16) -> Option<Result<Socket, Refusal>> {
        let listener = self.listener(port).filter(|_| is_local(name))?;
        if !listener.is_listening.load(Relaxed) {
            return Some(Err(Refusal::new("ECONNREFUSED", "Connection refused")));
        }
        let Ok(permit) = self.connection_permits.clone().try_acquire_owned().map(Arc::new) else {
            let message = format!("a session may have {MAX_CONNECTIONS} connections to its own servers");
            return Some(Err(Refusal::new("EMFILE", message)));
        };
        let [client_end, server_end] = <[_; 2]>::from(tokio::io::duplex(BUFFER_BYTES))
            .map(|end| Socket::new(end, format!("the session's own port {port}"), u32::MAX, permit.clone()));
        let _ = listener.pending_sender.send((server_end, from_port));
        Some(Ok(client_end))
    }
}

impl Listener {
    pub fn listen(&self) {
        self.is_listening.store(true, Relaxed);
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    pub async fn accept(self: Arc<Self>) -> Result<PendingConnection, Refusal> {
        let pending = self.closed.run_until_cancelled(async { self.pending_receiver.lock().await.recv().await }).await;
        pending.flatten().ok_or(Refusal::new("EBADF", "the socket is closed"))
    }
}
