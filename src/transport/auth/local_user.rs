//! Keeps the machine's other users from a server that has no token, by asking the kernel which user owns the client's
//! socket. `admission.rs` makes the check for each request.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;
use tokio::net::TcpListener;

use crate::os;

/// The client's end of one TCP connection.
#[derive(Clone)]
pub struct Peer {
    address: SocketAddr,
    server_address: Option<SocketAddr>,
    /// Set once the connection's user has been admitted, so that the kernel is asked only once.
    is_admitted: Arc<OnceLock<()>>,
}

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        // TCP_NODELAY is set here because no other code sees each new connection.
        let _ = stream.io().set_nodelay(true);
        Self {
            address: *stream.remote_addr(),
            server_address: stream.io().local_addr().ok(),
            is_admitted: Arc::default(),
        }
    }
}

impl Peer {
    /// Admits the server's own user and root. The error completes the sentence "this connection ...".
    pub fn check_user(&self) -> Result<(), String> {
        if self.is_admitted.get().is_none() {
            let server_address = self.server_address.ok_or("has been closed")?;
            match os::socket_owner(self.address, server_address) {
                Ok(user) if user == 0 || user == rustix::process::geteuid().as_raw() => drop(self.is_admitted.set(())),
                Ok(user) => return Err(format!("is from user {user}")),
                Err(error) => return Err(format!("is from an unknown user ({error})")),
            }
        }
        Ok(())
    }
}
