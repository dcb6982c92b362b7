//! The browser's only way out: a SOCKS5 proxy (RFC 1928) whose connections are made as the code's own are.
//!
//! It asks for no password, which Chromium could not give. It offers nothing that the policy does not.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use crate::broker::network::{Network, Socket};
use crate::broker::refusal::Refusal;
use crate::wire::SocketAction;

const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const CONNECT: u8 = 1;
const SUCCEEDED: u8 = 0;
const NOT_ALLOWED: u8 = 2;

/// SOCKS can say only that a connection failed. This says why.
pub struct Failure {
    pub host: String,
    pub port: u16,
    pub refusal: Refusal,
}

/// Serves until it is dropped, which closes every connection.
pub async fn serve<T>(listener: TcpListener, network: Arc<Network>, failures: mpsc::Sender<Failure>) -> T {
    let (slots, mut tunnels) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), JoinSet::new());
    loop {
        while tunnels.try_join_next().is_some() {}
        match (slots.clone().acquire_owned().await, listener.accept().await) {
            (Ok(slot), Ok((client, _))) => drop(tunnels.spawn(tunnel(client, network.clone(), slot, failures.clone()))),
            // Out of descriptors, most likely.
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn tunnel(
    mut client: TcpStream,
    network: Arc<Network>,
    slot: OwnedSemaphorePermit,
    failures: mpsc::Sender<Failure>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    let (host, port) = tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(&mut client)).await??;
    let reply = |status| [VERSION, status, 0, 1, 0, 0, 0, 0, 0, 0];
    let report = |refusal| drop(failures.try_send(Failure { host: host.clone(), port, refusal }));
    match network.connect(&host, port, crate::broker::network::Client::Browser, slot, MAX_CONNECTIONS).await {
        Ok(socket) => {
            client.write_all(&reply(SUCCEEDED)).await?;
            relay(&mut client, socket.into()).await.unwrap_or_else(report);
            Ok(())
        }
        Err(refusal) => {
            report(refusal);
            client.write_all(&reply(NOT_ALLOWED)).await
        }
    }
}

/// Where the client wants to connect. Listening and UDP are not offered.
async fn handshake(client: &mut TcpStream) -> io::Result<(String, u16)> {
    async fn counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut bytes).await.map(|_| bytes)
    }
    let unsupported = || Err(io::ErrorKind::Unsupported.into());
    if client.read_u8().await? != VERSION || !counted(client).await?.contains(&NO_AUTHENTICATION) {
        return unsupported();
    }
    client.write_all(&[VERSION, NO_AUTHENTICATION]).await?;
    let host = match client.read_u32().await?.to_be_bytes() {
        [VERSION, CONNECT, _, 1] => Ipv4Addr::from_bits(client.read_u32().await?).to_string(),
        [VERSION, CONNECT, _, 3] => String::from_utf8_lossy(&counted(client).await?).into_owned(),
        [VERSION, CONNECT, _, 4] => Ipv6Addr::from_bits(client.read_u128().await?).to_string(),
        _ => return unsupported(),
    };
    Ok((host, client.read_u16().await?))
}

/// Ends when either side does: browsers never close only one direction.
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
