//! Streamable HTTP.
//!
//! rmcp's stateless service answers every request. `Mcp-Session-Id` is kept here instead of in its
//! session manager, which would not tie an id to its owner, tell of its end, or answer in plain JSON.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use futures::StreamExt;
use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, RequestId};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::guard::refuse;
use super::inbound;
use crate::session::{Caller, ConnectionId, Owner, Registry, random_id};
use crate::tools::{Origin, Server};

const SESSION_ID: &str = "mcp-session-id";
/// Ids never expire with time, as many clients do not recover from that. An owner's oldest makes room.
const MOST_CONNECTIONS: usize = 10_000;

struct Endpoint {
    registry: Arc<Registry>,
    service: StreamableHttpService<Server, NeverSessionManager>,
    connections: Mutex<HashMap<Owner, HashMap<String, Arc<Connection>>>>,
    stop: CancellationToken,
}

struct Connection {
    id: ConnectionId,
    closed: CancellationToken,
    last_used: Mutex<Instant>,
    /// Running requests, so that a notification can cancel one.
    requests: Mutex<HashMap<RequestId, std::sync::Weak<CancellationToken>>>,
}

pub fn routes(registry: Arc<Registry>, stop: CancellationToken) -> Router {
    // The guard has checked the source and the size.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_max_request_body_bytes(usize::MAX)
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_sse_retry(None);
    let server = Server::new(registry.clone(), None);
    let service = StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config);
    let endpoint = Arc::new(Endpoint { registry, service, connections: Mutex::default(), stop });
    Router::new().route("/mcp", post(receive).get(listen).delete(close)).with_state(endpoint)
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn unknown_session() -> Response {
    refuse(StatusCode::NOT_FOUND, "that Mcp-Session-Id is unknown and its sessions are gone: initialize again")
}

fn needs_session() -> Response {
    let refusal =
        refuse(StatusCode::METHOD_NOT_ALLOWED, "POST JSON-RPC messages here; GET and DELETE need an Mcp-Session-Id");
    ([(header::ALLOW, "POST")], refusal).into_response()
}

async fn receive(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(owner): Extension<Owner>,
    parts: Parts,
    body: Bytes,
) -> Response {
    let (mut messages, is_batch) = match inbound::split(&body) {
        Ok(split) => split,
        Err(reply) => return (StatusCode::BAD_REQUEST, Json(reply)).into_response(),
    };
    let initializes = !is_batch && messages[0]["method"] == "initialize";
    let connection =
        match header_text(&parts.headers, SESSION_ID).filter(|_| !initializes).map(|id| endpoint.find(owner, id)) {
            Some(None) => return unknown_session(),
            known => known.flatten(),
        };
    let streams =
        !is_batch && header_text(&parts.headers, "accept").is_some_and(|types| types.contains("text/event-stream"));
    let answer = |message| endpoint.answer(message, parts.clone(), owner, connection.as_deref(), streams);

    if is_batch {
        let responses = futures::future::join_all(messages.into_iter().map(answer)).await;
        let mut replies = Vec::<Value>::new();
        for response in responses {
            let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
            replies.extend(serde_json::from_slice(&body).ok());
        }
        return if replies.is_empty() { StatusCode::ACCEPTED.into_response() } else { Json(replies).into_response() };
    }
    let mut response = answer(messages.remove(0)).await;
    if initializes
        && response.status().is_success()
        && let Ok(id) = endpoint.connect(owner).try_into()
    {
        response.headers_mut().insert(SESSION_ID, id);
    }
    response
}

/// The server sends nothing unasked, so this stream only stays open, as clients expect.
async fn listen(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(owner): Extension<Owner>,
    headers: HeaderMap,
) -> Response {
    let Some(id) = header_text(&headers, SESSION_ID) else { return needs_session() };
    let Some(connection) = endpoint.find(owner, id) else { return unknown_session() };
    let opening = futures::stream::iter([Ok::<_, Infallible>(Event::default().comment("open"))]);
    let silence = futures::stream::pending().take_until(connection.closed.clone().cancelled_owned());
    Sse::new(opening.chain(silence)).keep_alive(KeepAlive::default()).into_response()
}

async fn close(
    State(endpoint): State<Arc<Endpoint>>,
    Extension(owner): Extension<Owner>,
    headers: HeaderMap,
) -> Response {
    let Some(id) = header_text(&headers, SESSION_ID) else { return needs_session() };
    let Some(connection) = endpoint.connections.lock().entry(owner).or_default().remove(id) else {
        return unknown_session();
    };
    endpoint.disconnect(&connection);
    StatusCode::OK.into_response()
}

impl Endpoint {
    fn connect(&self, owner: Owner) -> String {
        let mut connections = self.connections.lock();
        let owned = connections.entry(owner).or_default();
        if owned.len() >= MOST_CONNECTIONS {
            let oldest =
                owned.iter().min_by_key(|(_, connection)| *connection.last_used.lock()).map(|(id, _)| id.clone());
            oldest.and_then(|id| owned.remove(&id)).inspect(|connection| self.disconnect(connection));
        }
        let (id, closed) = (random_id(), self.stop.child_token());
        let last_used = Mutex::new(Instant::now());
        owned.insert(
            id.clone(),
            Arc::new(Connection { id: ConnectionId::unique(), closed, last_used, requests: Mutex::default() }),
        );
        id
    }

    fn find(&self, owner: Owner, id: &str) -> Option<Arc<Connection>> {
        let connection = self.connections.lock().get(&owner)?.get(id)?.clone();
        *connection.last_used.lock() = Instant::now();
        Some(connection)
    }

    fn disconnect(&self, connection: &Connection) {
        connection.closed.cancel();
        self.registry.close_connection(connection.id);
    }

    async fn answer(
        &self,
        mut message: Value,
        mut parts: Parts,
        owner: Owner,
        connection: Option<&Connection>,
        streams: bool,
    ) -> Response {
        let parsed = match inbound::parse(&mut message) {
            Ok(parsed) => parsed,
            Err(reply) => return (StatusCode::BAD_REQUEST, Json(reply)).into_response(),
        };
        let cancelled = connection.and_then(|connection| connection.track(&parsed));
        let caller = Caller { owner, connection: connection.map(|connection| connection.id) };
        parts.extensions.insert(Origin { caller, streams, cancelled });
        // rmcp refuses the headers that plain curl sends.
        parts.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        parts.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.service.handle(Request::from_parts(parts, Body::from(message.to_string()))).await.into_response()
    }
}

impl Connection {
    /// Returns the signal that cancels a request, or fires the one that a notification names.
    fn track(&self, message: &ClientJsonRpcMessage) -> Option<Arc<CancellationToken>> {
        let mut requests = self.requests.lock();
        if let Some(id) = inbound::cancelled_request(message) {
            requests.remove(id)?.upgrade()?.cancel();
        }
        let ClientJsonRpcMessage::Request(request) = message else { return None };
        let signal = Arc::new(CancellationToken::new());
        requests.retain(|_, signal| signal.strong_count() > 0);
        requests.insert(request.id.clone(), Arc::downgrade(&signal));
        Some(signal)
    }
}
