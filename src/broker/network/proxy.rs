//! Tunnels through the HTTP proxy that the environment names.

use std::io;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Host;

const MAX_REPLY: usize = 16 << 10;

/// The broker cannot tell what a connection carries, so the port decides which variable is tried first.
pub fn choose(proxies: &Matcher, host: &Host, port: u16) -> Option<Intercept> {
    let schemes = if port == 80 { ["http", "https"] } else { ["https", "http"] };
    schemes.into_iter().find_map(|scheme| proxies.intercept(&format!("{scheme}://{host}:{port}/").parse().ok()?))
}

/// No error names the proxy's user or password.
pub async fn tunnel(proxy: &Intercept, target: &str) -> io::Result<TcpStream> {
    let refused = |reason: String| io::Error::new(io::ErrorKind::ConnectionRefused, reason);
    let (Some("http"), Some(host)) = (proxy.uri().scheme_str(), proxy.uri().host()) else {
        return Err(refused("only an http:// proxy can carry the code's connections".into()));
    };
    let address = (host.trim_matches(['[', ']']), proxy.uri().port_u16().unwrap_or(80));
    let mut stream =
        TcpStream::connect(address).await.map_err(|error| refused(format!("cannot reach the proxy: {error}")))?;
    let credentials =
        proxy.basic_auth().and_then(|value| Some(format!("Proxy-Authorization: {}\r\n", value.to_str().ok()?)));
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", credentials.unwrap_or_default());
    stream.write_all(request.as_bytes()).await?;

    // A byte at a time, because what follows belongs to the guest.
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_REPLY {
        reply.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&reply).split(' ').nth(1).and_then(|status| status.get(..3)?.parse::<u16>().ok()) {
        Some(200..300) if reply.len() < MAX_REPLY => Ok(stream),
        status => Err(refused(format!("the proxy refused the tunnel (status {})", status.unwrap_or_default()))),
    }
}
