//! Relays a connection to a host of an API key (`--secret`). The session's code talks to the relay as if to the host,
//! and the relay talks to the host, so the key's value is put in where the code cannot see it. Traffic that is not HTTP
//! passes unchanged, and so never holds a key. [`Socket`](super::Socket) runs one relay for each such connection.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use futures::StreamExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, copy_bidirectional};
use tokio::sync::Mutex;
use tokio_util::io::{ReaderStream, StreamReader};
use url::Host;

use super::api_keys::{ApiKey, Destination};
use super::policy::FORBIDDEN;
use super::relay_tls::RelayTls;
use crate::broker::refusal::Refusal;

/// The limit on the head of a request or a response.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

/// The relay of one connection.
pub struct ApiKeyRelay {
    /// The API keys that are for this host and port.
    pub keys: Vec<Arc<ApiKey>>,
    pub tls: Arc<RelayTls>,
    pub host: Host,
    pub port: u16,
    pub is_loopback: bool,
    /// Why the relay ended the connection. The socket reports this reason to the code.
    pub failure: Arc<OnceLock<Refusal>>,
}

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> ByteStream for T {}

type BufferedStream = BufReader<Box<dyn ByteStream>>;

fn buffered(stream: impl ByteStream) -> BufferedStream {
    BufReader::new(Box::new(stream))
}

#[derive(PartialEq)]
enum Protocol {
    Tls,
    Http,
    Other,
}

/// The host's side of an exchange in HTTP.
struct Upstream {
    sender: SendRequest<Incoming>,
    /// The code's end and the host's, once they have agreed to leave HTTP, as for a WebSocket.
    upgraded: Option<(OnUpgrade, OnUpgrade)>,
}

/// Waits for either side to send, and tells the protocol from the first bytes without consuming them.
async fn detect_protocol(code: &mut BufferedStream, host: &mut BufferedStream) -> Protocol {
    let start = tokio::select! {
        start = code.fill_buf() => start.unwrap_or_default(),
        _ = host.fill_buf() => return Protocol::Other,
    };
    let line = start.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let method_len = line.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    // If the first line is incomplete, its version may be yet to come.
    let names_version = line.len() == start.len() || line.windows(8).any(|word| word == b" HTTP/1.");
    match start.first() {
        Some(&TLS_HANDSHAKE) => Protocol::Tls,
        _ if method_len > 0 && line.get(method_len) == Some(&b' ') && names_version => Protocol::Http,
        _ => Protocol::Other,
    }
}

/// Treats an unexpected end of `stream` as a normal one, because many servers close without TLS's `close_notify`.
/// Python does the same, and HTTP notices if the end came too soon.
fn ignore_missing_close_notify(stream: impl ByteStream) -> impl ByteStream {
    let (reader, writer) = tokio::io::split(stream);
    let chunks = ReaderStream::with_capacity(reader, 16 << 10).take_while(|chunk| {
        std::future::ready(!chunk.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof))
    });
    tokio::io::join(StreamReader::new(chunks), writer)
}

impl ApiKeyRelay {
    /// Relays between the code's end and the host's until the connection ends. An error is left in `failure`.
    pub async fn run(self, code: impl ByteStream, host: impl ByteStream) {
        let relay = Arc::new(self);
        if let Err(error) = relay.clone().relay_connection(buffered(code), buffered(host)).await {
            relay.failure.get_or_init(|| Refusal::new("ECONNRESET", format!("{error:#}")));
        }
    }

    /// Records `reason` as a refusal by policy, and returns it as an error.
    fn refuse(&self, reason: String) -> anyhow::Error {
        self.failure.get_or_init(|| Refusal::new(FORBIDDEN, reason.clone()));
        anyhow::Error::msg(reason)
    }

    async fn relay_connection(
        self: Arc<Self>,
        mut code: BufferedStream,
        mut host: BufferedStream,
    ) -> anyhow::Result<()> {
        let (mut protocol, mut is_private) = (detect_protocol(&mut code, &mut host).await, self.is_loopback);
        if protocol == Protocol::Tls {
            let (connector, name) = self.tls.connector(&self.host).await?;
            let secured = connector.connect(name, host).await.map_err(|error| {
                self.refuse(format!(
                    "{} is a host of a --secret, so the server checks it against the system's certificates, \
                     and TLS failed: {error}",
                    self.host
                ))
            })?;
            (code, host) = (
                buffered(self.tls.acceptor(&self.host)?.accept(code).await?),
                buffered(ignore_missing_close_notify(secured)),
            );
            (protocol, is_private) = (detect_protocol(&mut code, &mut host).await, true);
        }
        if protocol == Protocol::Http {
            return self.relay_http(code, host, is_private).await;
        }
        copy_bidirectional(&mut code, &mut host).await?;
        Ok(())
    }

    async fn relay_http(
        self: Arc<Self>,
        code: BufferedStream,
        host: BufferedStream,
        is_private: bool,
    ) -> anyhow::Result<()> {
        let mut client = hyper::client::conn::http1::Builder::new();
        let (sender, to_host) =
            client.preserve_header_case(true).max_buf_size(MAX_HEAD_BYTES).handshake(TokioIo::new(host)).await?;
        let upstream = Arc::new(Mutex::new(Upstream { sender, upgraded: None }));
        let shared = upstream.clone();
        let service =
            hyper::service::service_fn(move |request| self.clone().forward(request, shared.clone(), is_private));

        let mut server = hyper::server::conn::http1::Builder::new();
        server.preserve_header_case(true).max_buf_size(MAX_HEAD_BYTES).half_close(true).auto_date_header(false);
        let mut to_code = pin!(server.serve_connection(TokioIo::new(code), service).with_upgrades());
        let host_closed = async {
            let _ = to_host.with_upgrades().await;
            upstream.lock().await.upgraded.is_none()
        };
        tokio::select! {
            served = &mut to_code => served?,
            is_final = host_closed => {
                // The code's pool of connections must see that this connection has closed.
                if is_final {
                    to_code.as_mut().graceful_shutdown();
                }
                to_code.await?;
            }
        }
        let Some((code, host)) = upstream.lock().await.upgraded.take() else { return Ok(()) };
        copy_bidirectional(&mut TokioIo::new(code.await?), &mut TokioIo::new(host.await?)).await?;
        Ok(())
    }

    /// Puts the API keys into one request, sends the request to the host, and returns the response.
    async fn forward(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        upstream: Arc<Mutex<Upstream>>,
        is_private: bool,
    ) -> anyhow::Result<Response<Incoming>> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let destination = Destination { host: &self.host, port: self.port, is_private };
        for key in &self.keys {
            key.insert(&mut head, &destination).map_err(|reason| self.refuse(reason))?;
        }
        let mut upstream = upstream.lock().await;
        upstream.sender.ready().await.context("the host has closed the connection")?;
        let mut response = upstream.sender.send_request(Request::from_parts(head, body)).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            upstream.upgraded = Some((upgrade, hyper::upgrade::on(&mut response)));
        }
        Ok(response)
    }
}
