//! A connection to a host of a `--secret`. The code talks to this as if to the host, and this talks to the host, so the
//! value is put in where the code cannot see it. What is not HTTP passes unchanged, and so never holds a value.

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

use super::FORBIDDEN;
use super::api_keys::{ApiKey, Destination};
use super::relay_tls::RelayTls;
use crate::broker::refusal::Refusal;

/// For the head of a request or a response.
const MAX_BUFFER: usize = 128 << 10;
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Relay {
    /// Those for this host.
    pub keys: Vec<Arc<ApiKey>>,
    pub tls: Arc<RelayTls>,
    pub host: Host,
    pub port: u16,
    pub is_loopback: bool,
    /// Why it ended the connection, for the code to be told.
    pub failure: Arc<OnceLock<Refusal>>,
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

type End = BufReader<Box<dyn Stream>>;

fn end(stream: impl Stream) -> End {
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

/// Waits for either side to speak, and takes nothing from it.
async fn protocol(code: &mut End, host: &mut End) -> Protocol {
    let start = tokio::select! {
        start = code.fill_buf() => start.unwrap_or_default(),
        _ = host.fill_buf() => return Protocol::Other,
    };
    let line = start.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let method = line.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
    let names_version = line.len() == start.len() || line.windows(8).any(|word| word == b" HTTP/1.");
    match start.first() {
        Some(&TLS_HANDSHAKE) => Protocol::Tls,
        _ if method > 0 && line.get(method) == Some(&b' ') && names_version => Protocol::Http,
        _ => Protocol::Other,
    }
}

/// Many servers hang up without TLS's farewell. Python takes that for the end, and HTTP notices if it came too soon.
fn allow_ragged_end(stream: impl Stream) -> impl Stream {
    let (reader, writer) = tokio::io::split(stream);
    let pieces = ReaderStream::with_capacity(reader, 16 << 10).take_while(|piece| {
        std::future::ready(!piece.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof))
    });
    tokio::io::join(StreamReader::new(pieces), writer)
}

impl Relay {
    pub async fn run(self, code: impl Stream, host: impl Stream) {
        let relay = Arc::new(self);
        if let Err(error) = relay.clone().carry(end(code), end(host)).await {
            relay.failure.get_or_init(|| Refusal::new("ECONNRESET", format!("{error:#}")));
        }
    }

    fn refuse(&self, reason: String) -> anyhow::Error {
        self.failure.get_or_init(|| Refusal::new(FORBIDDEN, reason.clone()));
        anyhow::Error::msg(reason)
    }

    async fn carry(self: Arc<Self>, mut code: End, mut host: End) -> anyhow::Result<()> {
        let (mut spoken, mut is_private) = (protocol(&mut code, &mut host).await, self.is_loopback);
        if spoken == Protocol::Tls {
            let (connector, name) = self.tls.connector(&self.host).await?;
            let secured = connector.connect(name, host).await.map_err(|error| {
                self.refuse(format!(
                    "{} is a host of a --secret, so the server checks it against the system's certificates, \
                     and TLS failed: {error}",
                    self.host
                ))
            })?;
            (code, host) = (end(self.tls.acceptor(&self.host)?.accept(code).await?), end(allow_ragged_end(secured)));
            (spoken, is_private) = (protocol(&mut code, &mut host).await, true);
        }
        if spoken == Protocol::Http {
            return self.speak_http(code, host, is_private).await;
        }
        copy_bidirectional(&mut code, &mut host).await?;
        Ok(())
    }

    async fn speak_http(self: Arc<Self>, code: End, host: End, is_private: bool) -> anyhow::Result<()> {
        let mut client = hyper::client::conn::http1::Builder::new();
        let (sender, to_host) =
            client.preserve_header_case(true).max_buf_size(MAX_BUFFER).handshake(TokioIo::new(host)).await?;
        let upstream = Arc::new(Mutex::new(Upstream { sender, upgraded: None }));
        let shared = upstream.clone();
        let service =
            hyper::service::service_fn(move |request| self.clone().forward(request, shared.clone(), is_private));

        let mut server = hyper::server::conn::http1::Builder::new();
        server.preserve_header_case(true).max_buf_size(MAX_BUFFER).half_close(true).auto_date_header(false);
        let mut to_code = pin!(server.serve_connection(TokioIo::new(code), service).with_upgrades());
        let host_has_left = async {
            let _ = to_host.with_upgrades().await;
            upstream.lock().await.upgraded.is_none()
        };
        tokio::select! {
            served = &mut to_code => served?,
            is_final = host_has_left => {
                // The code's pool of connections must see that this one has closed.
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
