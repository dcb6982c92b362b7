//! A loopback of one session's own, which its children share. It is all in memory: no port of the host is opened.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use url::Host;

use super::Socket;
use super::policy::parse_host;
use crate::broker::refusal::Refusal;

const MAX_PORTS: usize = 64;
const MAX_CONNECTIONS: usize = 256;
/// In each direction.
const BUFFER: usize = 64 << 10;

pub struct Loopback {
    ports: Mutex<HashMap<u16, Weak<Listener>>>,
    slots: Arc<Semaphore>,
}

/// A connection that is yet to be accepted, and the port that it comes from.
type Arrival = (Socket, u16);

pub struct Listener {
    is_listening: AtomicBool,
    arrivals: mpsc::UnboundedSender<Arrival>,
    waiting: tokio::sync::Mutex<mpsc::UnboundedReceiver<Arrival>>,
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
        Arc::new(Self { ports: Mutex::default(), slots: Semaphore::new(MAX_CONNECTIONS).into() })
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
        let ((arrivals, waiting), (is_listening, closed)) = (mpsc::unbounded_channel(), Default::default());
        let listener = Arc::new(Listener { is_listening, arrivals, waiting: waiting.into(), closed });
        ports.insert(port, Arc::downgrade(&listener));
        Ok(listener)
    }

    /// None if the session has not bound that address, so that it is the host's.
    pub fn connect(&self, name: &str, port: u16, from: u16) -> Option<Result<Socket, Refusal>> {
        let listener = self.listener(port).filter(|_| is_local(name))?;
        if !listener.is_listening.load(Relaxed) {
            return Some(Err(Refusal::new("ECONNREFUSED", "Connection refused")));
        }
        let Ok(slot) = self.slots.clone().try_acquire_owned().map(Arc::new) else {
            let message = format!("a session may have {MAX_CONNECTIONS} connections to its own servers");
            return Some(Err(Refusal::new("EMFILE", message)));
        };
        let [near, far] = <[_; 2]>::from(tokio::io::duplex(BUFFER))
            .map(|end| Socket::new(end, format!("the session's own port {port}"), u32::MAX, slot.clone()));
        let _ = listener.arrivals.send((far, from));
        Some(Ok(near))
    }
}

impl Listener {
    pub fn listen(&self) {
        self.is_listening.store(true, Relaxed);
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    pub async fn accept(self: Arc<Self>) -> Result<Arrival, Refusal> {
        let arrival = self.closed.run_until_cancelled(async { self.waiting.lock().await.recv().await }).await;
        arrival.flatten().ok_or(Refusal::new("EBADF", "the socket is closed"))
    }
}
