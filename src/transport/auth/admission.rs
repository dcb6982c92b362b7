//! Finds out whose an HTTP request is, and only then reads its body, within the limits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::guard::{PublicUrl, refuse};
use super::local_user::Peer;
use super::oauth::{Denial, METADATA_ROUTE, Oauth};
use super::tokens::{Tokens, bearer, set_cookies};
use crate::session::Owner;
use crate::transport::{MAX_IN_PROGRESS, MAX_REQUEST, TOO_LARGE, TOO_MUCH, console, files};

/// Routes that need no token. `/login` checks the one that it is given.
const OPEN: &[&str] = &["/", "/healthz", "/login", "/logout"];
/// EventSource can send no header, so these accept a login cookie. So do the routes that the console uses.
const EVENT_SOURCE_ROUTES: &[&str] = &["/sse", "/messages"];
const LOGIN_LIMIT: usize = 16 << 10;
const SMALL_BODY: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A few words are kept for each owner, here and elsewhere, and an OAuth provider may have any number of users.
const MAX_OWNERS: usize = 100_000;

pub struct Admission {
    pub tokens: Tokens,
    pub oauth: Option<Arc<Oauth>>,
    /// Whether, without tokens, the machine's other users are refused.
    checks_user: bool,
    /// For the bodies of each owner's requests in progress. Those with no token share one.
    room: Mutex<HashMap<Option<Owner>, Arc<Semaphore>>>,
}

impl Admission {
    pub fn new(tokens: Tokens, oauth: Option<Arc<Oauth>>, checks_user: bool) -> Self {
        Self { tokens, oauth, checks_user, room: Mutex::default() }
    }

    async fn identify(&self, Parts { uri, headers, extensions, .. }: &Parts) -> Result<Owner, Denial> {
        if self.tokens.is_empty() && self.oauth.is_none() {
            if self.checks_user {
                let ConnectInfo::<Peer>(peer) = extensions.get().expect("the listener describes each connection");
                peer.check_user().map_err(Denial::OtherUser)?;
            }
            return Ok(Owner::Local);
        }
        if !headers.contains_key(header::AUTHORIZATION) {
            let owner = match uri.path() {
                path if EVENT_SOURCE_ROUTES.contains(&path) => self.tokens.by_either_cookie(headers),
                path if path.starts_with(console::ROUTE) || files::is_route(uri) => self.tokens.by_port_cookie(headers),
                _ => None,
            };
            return owner.ok_or(Denial::NoToken);
        }
        let token = bearer(headers).ok_or(Denial::UNKNOWN)?;
        match (self.tokens.by_token(token), &self.oauth) {
            (Some(owner), _) => Ok(owner),
            (None, Some(oauth)) => oauth.owner_of(token).await,
            (None, None) => Err(Denial::UNKNOWN),
        }
    }

    /// None for a request that needs no owner and has none.
    async fn owner_of(&self, request: &Parts) -> Result<Option<Owner>, Denial> {
        let path = request.uri.path();
        if files::is_link(&request.method, &request.uri) || (self.oauth.is_some() && path.starts_with(METADATA_ROUTE)) {
            return Ok(None);
        }
        match self.identify(request).await {
            Err(_) if OPEN.contains(&path) || path.starts_with(console::ASSETS_ROUTE) => Ok(None),
            identified => identified.map(Some),
        }
    }

    fn room_of(&self, owner: Option<Owner>) -> Option<Arc<Semaphore>> {
        let mut room = self.room.lock();
        let is_full = room.len() >= MAX_OWNERS && matches!(owner, Some(Owner::Subject { .. }));
        if is_full && !room.contains_key(&owner) {
            return None;
        }
        Some(room.entry(owner).or_insert_with(|| Semaphore::new(MAX_IN_PROGRESS).into()).clone())
    }

    /// A refusal that tells the client how to get a token.
    fn challenge(&self, denial: Denial, path: &str, url: &PublicUrl) -> Response {
        let (status, error) = match denial {
            Denial::NoToken => (StatusCode::UNAUTHORIZED, ""),
            Denial::Invalid(_) => (StatusCode::UNAUTHORIZED, r#", error="invalid_token""#),
            Denial::LacksScope(_) => (StatusCode::FORBIDDEN, r#", error="insufficient_scope""#),
            Denial::OtherUser(_) => return refuse(StatusCode::FORBIDDEN, denial.to_string()),
            // A 401 would have the client discard a token that may be good.
            Denial::Unchecked(_) => {
                let refusal = refuse(StatusCode::SERVICE_UNAVAILABLE, denial.to_string());
                return ([(header::RETRY_AFTER, "5")], refusal).into_response();
            }
        };
        let guidance = self.oauth.as_ref().map(|oauth| oauth.guidance(path, url)).unwrap_or_default();
        let challenge = format!(r#"Bearer realm="pyodide-mcp"{error}{guidance}"#);
        ([(header::WWW_AUTHENTICATE, challenge)], refuse(status, denial.to_string())).into_response()
    }
}

/// Comes after CORS, so that a page can read a refusal.
pub async fn admit(
    State(admission): State<Arc<Admission>>,
    Extension(url): Extension<PublicUrl>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let owner = match admission.owner_of(&parts).await {
        Ok(owner) => owner,
        Err(denial) => {
            files::discard(&parts, body);
            return admission.challenge(denial, parts.uri.path(), &url);
        }
    };
    let Some(room) = admission.room_of(owner) else {
        let message = format!("this server has had {MAX_OWNERS} users since it started, and takes no more");
        return refuse(StatusCode::SERVICE_UNAVAILABLE, message);
    };
    owner.map(|owner| parts.extensions.insert(owner));
    if files::is_upload(&parts) {
        return next.run(Request::from_parts(parts, body)).await;
    }
    let limit = if owner.is_some() { MAX_REQUEST } else { LOGIN_LIMIT };
    let (body, _share) = match tokio::time::timeout(BODY_TIMEOUT, read(body, limit, room)).await {
        Ok(Ok(read)) => read,
        Ok(Err(refusal)) => return refusal,
        Err(_) => return refuse(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive in time"),
    };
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

/// Trades a token, in the header or as `token` in a JSON or form body, for the cookie.
pub async fn login(
    State(admission): State<Arc<Admission>>,
    Extension(url): Extension<PublicUrl>,
    owner: Option<Extension<Owner>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let in_json = || Some(serde_json::from_slice::<Value>(&body).ok()?["token"].as_str()?.to_owned());
    let in_form = || Some(url::form_urlencoded::parse(&body).find(|(name, _)| name == "token")?.1.into_owned());
    match owner.map(|owner| owner.0).or_else(|| admission.tokens.by_token(&in_json().or_else(in_form)?)) {
        None if headers.contains_key(header::AUTHORIZATION) => admission.challenge(Denial::UNKNOWN, "", &url),
        None => admission.challenge(Denial::NoToken, "", &url),
        Some(Owner::Subject { .. }) => {
            refuse(StatusCode::BAD_REQUEST, "there is no cookie for an OAuth access token; send it with each request")
        }
        Some(owner) => {
            let cookies = admission.tokens.cookie(owner).map(|value| AppendHeaders(set_cookies(&headers, Some(value))));
            (StatusCode::NO_CONTENT, cookies, ()).into_response()
        }
    }
}

pub async fn logout(headers: HeaderMap) -> Response {
    (StatusCode::NO_CONTENT, AppendHeaders(set_cookies(&headers, None)), ()).into_response()
}
