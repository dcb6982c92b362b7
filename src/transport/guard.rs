//! The checks that every HTTP request passes: `Host`, `Origin`, the token, and the body's size.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures::StreamExt;
use parking_lot::Mutex;
use rmcp::model::ErrorCode;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use url::{Host, Url};

use super::auth::Tokens;
use super::{MAX_IN_PROGRESS, MAX_REQUEST, TOO_LARGE, TOO_MUCH, inbound};
use crate::config::HttpConfig;
use crate::metrics::METRICS;
use crate::session::Owner;

/// Routes that need no token. `/login` checks the one that it is given.
const OPEN: &[&str] = &["/", "/healthz", "/login"];
/// Routes for EventSource, which accept the login cookie.
const COOKIE_ROUTES: &[&str] = &["/sse", "/messages"];
const LOGIN_LIMIT: usize = 16 << 10;
const SMALL_BODY: usize = 64 << 10;
const BODY_PATIENCE: Duration = Duration::from_secs(60);

pub struct Guard {
    pub tokens: Tokens,
    /// Without a port, any port matches.
    hosts: Vec<(Host, Option<u16>)>,
    origins: Vec<String>,
    /// For the bodies of each owner's requests in progress. Those with no token share one.
    room: Mutex<HashMap<Option<Owner>, Arc<Semaphore>>>,
}

/// An HTTP error with a JSON-RPC error for its body, so that any client can show the cause.
pub fn refuse(status: StatusCode, message: impl AsRef<str>) -> Response {
    METRICS.refusals.get_or_create(&[("status", status.as_u16())]).inc();
    (status, Json(inbound::error(&Value::Null, ErrorCode::INVALID_REQUEST, message))).into_response()
}

fn authority(text: &str) -> Option<(Host, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => Some((Host::parse(host).ok()?, Some(port.parse().ok()?))),
        _ => Some((Host::parse(text).ok()?, None)),
    }
}

fn is_loopback(host: &Host<impl AsRef<str>>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref() == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

/// `scheme://host[:port]` in its usual spelling, and whether it is a page on this machine.
fn origin(text: &str) -> Option<(String, bool)> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.path(), "" | "/") && url.username().is_empty())?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let local = matches!(url.scheme(), "http" | "https") && is_loopback(&url.host()?);
    Some((format!("{}://{}{port}", url.scheme(), url.host_str()?), local))
}

impl Guard {
    pub fn new(config: &HttpConfig, bound_to: &str) -> anyhow::Result<Self> {
        let mut hosts = Vec::from_iter(authority(bound_to).filter(|_| !matches!(bound_to, "0.0.0.0" | "[::]")));
        for text in &config.public_hosts {
            let host = authority(text).filter(|_| !text.contains('*'));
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
                origin(text)
                    .with_context(|| format!("--allow-origin {text}: give an origin such as https://app.example.com"))?
                    .0,
            );
        }
        Ok(Self { tokens: Tokens::new(&config.tokens)?, hosts, origins, room: Mutex::default() })
    }

    fn allows_host(&self, text: &str) -> bool {
        authority(text).is_some_and(|(host, port)| {
            is_loopback(&host)
                || self.hosts.iter().any(|(name, only)| *name == host && (only.is_none() || *only == port))
        })
    }

    fn allows_origin(&self, value: &HeaderValue) -> bool {
        value.to_str().ok().and_then(origin).is_some_and(|(origin, local)| local || self.origins.contains(&origin))
    }

    pub fn cors(self: Arc<Self>) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(AllowOrigin::predicate(move |origin, _| self.allows_origin(origin)))
            .allow_credentials(true)
            .allow_methods([Method::GET, Method::POST, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([HeaderName::from_static("mcp-session-id"), header::WWW_AUTHENTICATE])
            .max_age(Duration::from_secs(600))
    }
}

/// Keeps out web pages that are not allowed, DNS rebinding included. Comes before CORS.
pub async fn check_source(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // A load balancer's probe knows only an address. Rebinding needs a name.
    let is_probe = request.uri().path() == "/healthz" && !matches!(authority(host), None | Some((Host::Domain(_), _)));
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
    // A page's frames and images are fetched without an Origin.
    if !headers.contains_key(header::ORIGIN)
        && headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site")
        && request.uri().path() != "/"
    {
        return refuse(StatusCode::FORBIDDEN, "a request from another site must carry an allowed Origin");
    }
    next.run(request).await
}

/// Finds the owner, and only then reads the body. Comes after CORS, so that a page can read a refusal.
pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let (path, headers) = (parts.uri.path(), &parts.headers);
    let owner = match guard.tokens.is_empty() {
        true => Some(Owner::Local),
        false if COOKIE_ROUTES.contains(&path) && !headers.contains_key(header::AUTHORIZATION) => {
            guard.tokens.by_cookie(headers)
        }
        false => guard.tokens.by_header(headers),
    };
    if owner.is_none() && !OPEN.contains(&path) {
        return unauthorized(headers);
    }
    let room = guard.room.lock().entry(owner).or_insert_with(|| Semaphore::new(MAX_IN_PROGRESS).into()).clone();
    let limit = if owner.is_some() { MAX_REQUEST } else { LOGIN_LIMIT };
    let (body, _share) = match tokio::time::timeout(BODY_PATIENCE, read(body, limit, room)).await {
        Ok(Ok(read)) => read,
        Ok(Err(refusal)) => return refusal,
        Err(_) => return refuse(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive in time"),
    };
    owner.map(|owner| parts.extensions.insert(owner));
    next.run(Request::from_parts(parts, body.into())).await
}

/// Also returns the body's share of `room`. A small body needs none, so that others cannot crowd it out.
async fn read(
    body: Body,
    limit: usize,
    room: Arc<Semaphore>,
) -> Result<(Vec<u8>, Vec<OwnedSemaphorePermit>), Response> {
    let (mut chunks, mut bytes, mut len) = (body.into_data_stream(), Vec::new(), 0);
    let mut share = Some(Vec::new());
    // Reads on past the limit for a while: a client that is cut off while sending never sees the reason.
    while len <= 8 * limit
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|_| refuse(StatusCode::BAD_REQUEST, "the request's body was cut short"))?;
        len += chunk.len();
        while let Some(held) = share.as_mut().filter(|held| len <= limit && (held.len() + 1) * SMALL_BODY < len) {
            match room.clone().try_acquire_many_owned(SMALL_BODY as u32) {
                Ok(permit) => held.push(permit),
                Err(_) => (share, bytes) = (None, Vec::new()),
            }
        }
        if len <= limit && share.is_some() {
            bytes.extend_from_slice(&chunk);
        }
    }
    match share {
        _ if len > limit => Err(refuse(StatusCode::PAYLOAD_TOO_LARGE, TOO_LARGE)),
        None => Err(refuse(StatusCode::TOO_MANY_REQUESTS, TOO_MUCH)),
        Some(share) => Ok((bytes, share)),
    }
}

fn unauthorized(headers: &HeaderMap) -> Response {
    let (challenge, message) = match headers.contains_key(header::AUTHORIZATION) {
        true => (r#"Bearer realm="pyodide-mcp", error="invalid_token""#, "the token is not valid"),
        false => (r#"Bearer realm="pyodide-mcp""#, "a valid token is needed: send Authorization: Bearer TOKEN"),
    };
    ([(header::WWW_AUTHENTICATE, challenge)], refuse(StatusCode::UNAUTHORIZED, message)).into_response()
}

/// Trades a token, in the header or as `token` in a JSON or form body, for the cookie.
pub async fn login(
    State(guard): State<Arc<Guard>>,
    owner: Option<Extension<Owner>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let in_json = || Some(serde_json::from_slice::<Value>(&body).ok()?["token"].as_str()?.to_owned());
    let in_form = || Some(url::form_urlencoded::parse(&body).find(|(name, _)| name == "token")?.1.into_owned());
    let Some(owner) = owner.map(|owner| owner.0).or_else(|| guard.tokens.by_token(&in_json().or_else(in_form)?)) else {
        return unauthorized(&headers);
    };
    let secure = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let cookie = guard.tokens.cookie(owner, secure).map(|cookie| [(header::SET_COOKIE, cookie)]);
    (StatusCode::NO_CONTENT, cookie, ()).into_response()
}
