//! The first layer before every HTTP route: checks where a request comes from, by its `Host` and `Origin` headers.
//! `admission.rs` then finds out who sent the request. This file also has `refuse`, which makes every route's errors.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Json;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use rmcp::model::ErrorCode;
use serde_json::Value;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use url::{Host, Url};

use crate::config::HttpConfig;
use crate::metrics::METRICS;
use crate::transport::files;
use crate::transport::mcp::inbound;

/// The hosts and web origins that are accepted besides loopback ones.
pub struct SourceGuard {
    /// Each host with its port. Without a port, any port matches.
    hosts: Vec<(Host, Option<u16>)>,
    origins: Vec<String>,
    public_url: Option<PublicUrl>,
}

/// The URL at which a request's client reaches the server's root, with no trailing `/`. `check_source` adds it to each
/// accepted request as an extension.
#[derive(Clone)]
pub struct PublicUrl(pub Arc<str>);

impl From<&Url> for PublicUrl {
    fn from(url: &Url) -> Self {
        Self(url.as_str().trim_end_matches('/').into())
    }
}

/// Returns an HTTP error with a JSON-RPC error for its body, so that any client can show the cause.
pub fn refuse(status: StatusCode, message: impl AsRef<str>) -> Response {
    METRICS.refusals.get_or_create(&[("status", status.as_u16())]).inc();
    (status, Json(inbound::error(&Value::Null, ErrorCode::INVALID_REQUEST, message))).into_response()
}

/// Parses `host[:port]`.
fn parse_authority(text: &str) -> Option<(Host, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => Some((Host::parse(host).ok()?, Some(port.parse().ok()?))),
        _ => Some((Host::parse(text).ok()?, None)),
    }
}

pub fn is_loopback(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref() == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

/// Returns `scheme://host[:port]` in its normal spelling, and whether the origin is a page on this machine.
fn parse_origin(text: &str) -> Option<(String, bool)> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.path(), "" | "/") && url.username().is_empty())?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let is_local = matches!(url.scheme(), "http" | "https") && is_loopback(&url.host()?);
    Some((format!("{}://{}{port}", url.scheme(), url.host_str()?), is_local))
}

impl SourceGuard {
    /// `bound_to` is the name of the address that the server listens on.
    pub fn new(config: &HttpConfig, bound_to: &str) -> anyhow::Result<Self> {
        let mut hosts = Vec::from_iter(parse_authority(bound_to).filter(|_| !matches!(bound_to, "0.0.0.0" | "[::]")));
        for text in &config.public_hosts {
            let host = parse_authority(text).filter(|_| !text.contains('*'));
            hosts.push(host.with_context(|| {
                format!("--public-host {text}: give a name such as mcp.example.com, with or without a port")
            })?);
        }
        let mut origins = Vec::new();
        for text in &config.allowed_origins {
            ensure!(
                !text.contains('*'),
                "--allow-origin {text}: a wildcard would let any web page run code; name each origin"
            );
            origins.push(
                parse_origin(text)
                    .with_context(|| format!("--allow-origin {text}: give an origin such as https://app.example.com"))?
                    .0,
            );
        }
        if let Some(url) = &config.public_url {
            hosts.extend(url.host().map(|host| (host.to_owned(), None)));
            origins.push(url.origin().ascii_serialization());
        }
        Ok(Self { hosts, origins, public_url: config.public_url.as_ref().map(PublicUrl::from) })
    }

    /// Returns `--public-url`, or else the URL that the request used. `host` must have passed `allows_host`.
    fn public_url(&self, host: &str, headers: &HeaderMap) -> PublicUrl {
        let is_secure = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let from_request = || PublicUrl(format!("{}://{host}", if is_secure { "https" } else { "http" }).into());
        self.public_url.clone().unwrap_or_else(from_request)
    }

    fn allows_host(&self, text: &str) -> bool {
        parse_authority(text).is_some_and(|(host, port)| {
            is_loopback(&host)
                || self
                    .hosts
                    .iter()
                    .any(|(name, allowed_port)| *name == host && (allowed_port.is_none() || *allowed_port == port))
        })
    }

    fn allows_origin(&self, value: &HeaderValue) -> bool {
        value
            .to_str()
            .ok()
            .and_then(parse_origin)
            .is_some_and(|(origin, is_local)| is_local || self.origins.contains(&origin))
    }

    pub fn cors(self: Arc<Self>) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(move |origin, _| self.allows_origin(origin)))
            .allow_credentials(true)
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([
                HeaderName::from_static("mcp-session-id"),
                header::WWW_AUTHENTICATE,
                header::CONTENT_DISPOSITION,
            ])
            .max_age(Duration::from_secs(600))
    }
}

/// Middleware that keeps out web pages that are not allowed, DNS rebinding included. It runs before CORS.
pub async fn check_source(State(guard): State<Arc<SourceGuard>>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // A load balancer's probe knows only an IP address. That is safe to accept, as DNS rebinding needs a name.
    let is_probe =
        request.uri().path() == "/healthz" && !matches!(parse_authority(host), None | Some((Host::Domain(_), _)));
    if !is_probe && !guard.allows_host(host) {
        return refuse(
            StatusCode::FORBIDDEN,
            format!("the Host {host:.200} is not allowed; name it with --public-host"),
        );
    }
    if let Some(origin) = headers.get_all(header::ORIGIN).iter().find(|origin| !guard.allows_origin(origin)) {
        let origin = String::from_utf8_lossy(origin.as_bytes());
        return refuse(
            StatusCode::FORBIDDEN,
            format!("the Origin {origin:.200} is not allowed; name it with --allow-origin"),
        );
    }
    // A page's frames and images are fetched without an Origin. So is a link that the user clicks.
    if !headers.contains_key(header::ORIGIN)
        && headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site")
        && request.uri().path() != "/"
        && !files::is_link(request.method(), request.uri())
    {
        return refuse(StatusCode::FORBIDDEN, "a request from another site must carry an allowed Origin");
    }
    let public_url = guard.public_url(host, headers);
    request.extensions_mut().insert(public_url);
    next.run(request).await
}
