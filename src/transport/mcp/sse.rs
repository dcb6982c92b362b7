//! The HTTP+SSE transport of MCP's revision 2024-11-05, which a browser's EventSource can use. `transport/http.rs`
//! serves its two routes, and `pipe.rs` handles each stream's messages.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::pipe::{MAX_UNREAD_REPLY_BYTES, Pipe};
use crate::random::random_id;
use crate::session::{ConnectionId, Owner};
use crate::tools::Toolbox;
use crate::transport::auth::guard::{PublicUrl, refuse};
use crate::transport::extractors::RequestedWorkspace;

/// The state that the two routes share.
struct Streams {
    toolbox: Arc<Toolbox>,
    /// The open streams, by owner (whoever holds one token) and `sessionId`.
    pipes: Mutex<HashMap<(Owner, String), Arc<Pipe>>>,
    stop: CancellationToken,
}

/// Lives as long as a client's stream, and removes the stream from `Streams` when dropped.
struct StreamRegistration {
    streams: Arc<Streams>,
    key: (Owner, String),
}

impl Drop for StreamRegistration {
    fn drop(&mut self) {
        self.streams.pipes.lock().remove(&self.key);
    }
}

pub fn routes(toolbox: Arc<Toolbox>, stop: CancellationToken) -> Router {
    let streams = Arc::new(Streams { toolbox, pipes: Mutex::default(), stop });
    Router::new().route("/sse", get(open)).route("/messages", post(receive)).with_state(streams)
}

/// `GET /sse`: opens a stream, whose first event tells the client where to post its messages.
async fn open(
    State(streams): State<Arc<Streams>>,
    Extension(owner): Extension<Owner>,
    Extension(PublicUrl(url)): Extension<PublicUrl>,
    RequestedWorkspace(workspace): RequestedWorkspace,
) -> Response {
    let (pipe, outgoing) =
        Pipe::open(streams.toolbox.clone(), owner, ConnectionId::unique(ConnectionId::Sse), workspace, Some(url));
    let (pipe, key) = (Arc::new(pipe), (owner, random_id()));
    streams.pipes.lock().insert(key.clone(), pipe.clone());

    let endpoint = Event::default().event("endpoint").data(format!("/messages?sessionId={}", key.1));
    let messages = stream::unfold(
        (outgoing, pipe, StreamRegistration { streams, key }),
        async |(mut outgoing, pipe, registration)| {
            let finished = async {
                registration.streams.stop.cancelled().await;
                let _ = tokio::time::timeout(Duration::from_secs(1), pipe.drained()).await;
            };
            let line = tokio::select! {
                biased;
                line = outgoing.recv() => line?,
                () = finished => return None,
            };
            Some((Event::default().event("message").data(line), (outgoing, pipe, registration)))
        },
    );
    let events = stream::iter([endpoint]).chain(messages).map(Ok::<_, Infallible>);
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}

/// `POST /messages`: accepts a message or a batch, whose replies go out on the stream.
async fn receive(
    State(streams): State<Arc<Streams>>,
    Extension(owner): Extension<Owner>,
    Query(mut query): Query<HashMap<String, String>>,
    RequestedWorkspace(workspace): RequestedWorkspace,
    body: Bytes,
) -> Response {
    let Some(id) = query.remove("sessionId") else {
        return refuse(StatusCode::BAD_REQUEST, "sessionId is missing: post to the URL in the first event of GET /sse");
    };
    let Some(pipe) = streams.pipes.lock().get(&(owner, id)).cloned() else {
        return refuse(StatusCode::NOT_FOUND, "that stream is closed and its sessions are gone: open GET /sse again");
    };
    if !pipe.has_room() {
        let message = format!(
            "{} MiB of replies wait on the stream; read them before you send more",
            MAX_UNREAD_REPLY_BYTES >> 20
        );
        return refuse(StatusCode::TOO_MANY_REQUESTS, message);
    }
    match pipe.receive(&body, workspace).await {
        Ok(()) => (StatusCode::ACCEPTED, "Accepted").into_response(),
        // A client waits on its stream for the reply to a request, whatever the POST returns.
        Err(reply) if !reply["id"].is_null() => {
            pipe.send(&reply);
            (StatusCode::ACCEPTED, "Accepted").into_response()
        }
        Err(reply) => (StatusCode::BAD_REQUEST, Json(reply)).into_response(),
    }
}
