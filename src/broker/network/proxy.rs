//! Opens tunnels (HTTP CONNECT) through the proxy that the server's environment names, as in `HTTPS_PROXY`.
//! [`Network`](super::Network) calls this once the policy has allowed a connection.

use std::io;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Host;

const MAX_REPLY_BYTES: usize = 16 << 10;

/// Returns the proxy for a host, if there is one. The broker cannot tell what a connection carries, so the port decides
/// whether `HTTP_PROXY` or `HTTPS_PROXY` is tried first.
pub fn choose(proxies: &Matcher, host: &Host, port: u16) -> Option<Intercept> {
    let schemes = if port == 80 { ["http", "https"] } else { ["https", "http"] };
    schemes.into_iter().find_map(|scheme| proxies.intercept(&format!("{scheme}://{host}:{port}/").parse().ok()?))
}

/// Returns a connection to `target`, which is `host:port`. No error names the proxy's user or password.
///
/// hyper-util's `Tunnel` (0.1.22) cannot replace this function. It reads the proxy's reply into an 8 KiB buffer and
/// discards whatever follows the headers, which loses the first bytes of a server that speaks first, as in SMTP or
/// MySQL. It also accepts no 2xx status but 200, and its errors omit the status.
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

    // The reply is read a byte at a time, because whatever follows it belongs to the guest.
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_REPLY_BYTES {
        reply.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&reply).split(' ').nth(1).and_then(|status| status.get(..3)?.parse::<u16>().ok()) {
        Some(200..300) if reply.len() < MAX_REPLY_BYTES => Ok(stream),
        status => Err(refused(format!("the proxy refused the tunnel (status {})", status.unwrap_or_default()))),
    }
}
