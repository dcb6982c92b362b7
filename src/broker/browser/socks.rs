//! The browser's only way out: a SOCKS5 proxy (RFC 1928) that connects through [`Network`], as a session's code does.
//! connection.rs runs one proxy for each Playwright driver.
//!
//! The proxy asks for no password, which Chromium could not give. It reaches only what the network policy allows.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use bytes::Bytes;
use fast_socks5::server::Socks5ServerProtocol;
use fast_socks5::server::states::CommandRead;
use fast_socks5::{ReplyError, Socks5Command};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::broker::network::{Initiator, Network, Socket};
use crate::broker::refusal::Refusal;
use crate::wire::SocketAction;

const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a connection failed. SOCKS itself can tell the browser only that it did.
pub struct ConnectionFailure {
    pub host: String,
    pub port: u16,
    pub refusal: Refusal,
}

/// Serves until the future is dropped, which closes every connection.
pub async fn serve<T>(listener: TcpListener, network: Arc<Network>, failures: mpsc::Sender<ConnectionFailure>) -> T {
    let (permits, mut tunnels) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), JoinSet::new());
    loop {
        while tunnels.try_join_next().is_some() {}
        match (permits.clone().acquire_owned().await, listener.accept().await) {
            (Ok(permit), Ok((client, _))) => {
                drop(tunnels.spawn(tunnel(client, network.clone(), permit, failures.clone())))
            }
            // Out of descriptors, most likely.
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Serves one connection of the browser, from the handshake to its end.
async fn tunnel(
    client: TcpStream,
    network: Arc<Network>,
    permit: OwnedSemaphorePermit,
    failures: mpsc::Sender<ConnectionFailure>,
) -> anyhow::Result<()> {
    client.set_nodelay(true)?;
    let (request, host, port) = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(client)).await??;
    let report = |refusal| drop(failures.try_send(ConnectionFailure { host: host.clone(), port, refusal }));
    match network.connect(&host, port, Initiator::Browser, permit, MAX_CONNECTIONS).await {
        Ok(socket) => {
            // The reply has a field for the proxy's outgoing address, which browsers do not need.
            let mut client = request.reply_success((Ipv4Addr::UNSPECIFIED, 0).into()).await?;
            relay(&mut client, socket.into()).await.unwrap_or_else(report);
        }
        Err(refusal) => {
            report(refusal);
            request.reply_error(&ReplyError::ConnectionNotAllowed).await?;
        }
    }
    Ok(())
}

/// Reads a CONNECT request. Returns the request, which awaits its reply, and the host and port that it asks for.
/// The host is not looked up here, since the policy decides on its name first. Listening and UDP are not offered.
async fn handshake(client: TcpStream) -> anyhow::Result<(Socks5ServerProtocol<TcpStream, CommandRead>, String, u16)> {
    let (request, command, target) = Socks5ServerProtocol::accept_no_auth(client).await?.read_command().await?;
    if command != Socks5Command::TCPConnect {
        request.reply_error(&ReplyError::CommandNotSupported).await?;
        bail!("only CONNECT is supported");
    }
    let (host, port) = target.into_string_and_port();
    Ok((request, host, port))
}

/// Copies bytes both ways until either side ends, since browsers never close only one direction.
async fn relay(client: &mut TcpStream, socket: Arc<Socket>) -> Result<(), Refusal> {
    let (mut from_client, mut to_client) = client.split();
    let outward = async {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(len @ 1..) = from_client.read(&mut buffer).await {
            if socket.clone().act(SocketAction::Send, Bytes::copy_from_slice(&buffer[..len])).await.is_err() {
                // What the other end said before it closed is still to be read.
                return std::future::pending().await;
            }
        }
        Ok(())
    };
    let inward = async {
        loop {
            let bytes = socket.clone().act(SocketAction::Receive, Bytes::new()).await?.blob;
            if bytes.is_empty() || to_client.write_all(&bytes).await.is_err() {
                return Ok(());
            }
        }
    };
    tokio::select! {
        ended = outward => ended,
        ended = inward => ended,
    }
}
