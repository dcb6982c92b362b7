//! A connection with one channel each way: stdio, or an SSE stream and its POSTs.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, GetExtensions, RequestId, ServerJsonRpcMessage};
use serde_json::Value;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::inbound;
use crate::session::{Caller, ConnectionId, Owner, Registry, Workspace};
use crate::tools::{Origin, Server, Toolbox};

/// Dropping it ends the connection and its sessions.
pub struct Pipe {
    to_server: futures::channel::mpsc::Sender<ClientJsonRpcMessage>,
    replies: Arc<Replies>,
    registry: Arc<Registry>,
    connection: ConnectionId,
    _stop: DropGuard,
}

/// The replies to one batch, which go out together.
type Batch = Arc<Mutex<Vec<Value>>>;

struct Replies {
    to_client: mpsc::Sender<String>,
    /// Requests that are owed a reply.
    owed: Mutex<HashMap<RequestId, Option<Batch>>>,
    paid: Notify,
}

impl Pipe {
    /// Also returns the messages for the client, each one line of JSON.
    pub fn open(
        toolbox: Arc<Toolbox>,
        owner: Owner,
        connection: ConnectionId,
        workspace: Option<Workspace>,
    ) -> (Self, mpsc::Receiver<String>) {
        let (to_client, outgoing) = mpsc::channel(16);
        let replies = Arc::new(Replies { to_client, owed: Mutex::default(), paid: Notify::new() });
        let (to_server, from_client) = futures::channel::mpsc::channel(16);
        let sink = Box::pin(futures::sink::unfold(replies.clone(), async |replies: Arc<Replies>, message| {
            replies.forward(message).await;
            Ok::<_, std::io::Error>(replies)
        }));
        let caller = Caller { owner, connection: Some(connection), workspace };
        let origin = Origin { caller, streams: true, cancelled: None };
        let (registry, stop) = (toolbox.registry.clone(), CancellationToken::new());
        let server = Server::new(toolbox, origin);
        // Served directly, so that a message before `initialize` does not end the connection.
        let service = rmcp::service::serve_directly_with_ct(server, (sink, from_client.fuse()), None, stop.clone());
        tokio::spawn(service.waiting());
        (Self { to_server, replies, registry, connection, _stop: stop.drop_guard() }, outgoing)
    }

    /// Takes in one line or body. On an error, nothing was started and the caller passes on that reply.
    /// `workspace` takes the place of the connection's.
    pub async fn receive(&self, bytes: &[u8], workspace: Option<Workspace>) -> Result<(), Value> {
        let (messages, is_batch) = inbound::split(bytes)?;
        let batch = is_batch.then(Batch::default);
        for mut message in messages {
            match (self.admit(&mut message, &batch), &batch) {
                (Ok(mut parsed), _) => {
                    if let (ClientJsonRpcMessage::Request(request), Some(workspace)) = (&mut parsed, &workspace) {
                        request.request.extensions_mut().insert(workspace.clone());
                    }
                    let cancelled = inbound::cancelled_request(&parsed).cloned();
                    let _ = self.to_server.clone().send(parsed).await;
                    if let Some(id) = cancelled {
                        self.replies.settle(&id, None).await;
                    }
                }
                (Err(reply), Some(batch)) => batch.lock().push(reply),
                (Err(reply), None) => return Err(reply),
            }
        }
        self.replies.release(batch).await;
        Ok(())
    }

    fn admit(&self, message: &mut Value, batch: &Option<Batch>) -> Result<ClientJsonRpcMessage, Value> {
        let parsed = inbound::parse(message)?;
        if let ClientJsonRpcMessage::Request(request) = &parsed {
            let mut owed = self.replies.owed.lock();
            if owed.contains_key(&request.id) {
                return Err(inbound::error(
                    &message["id"],
                    ErrorCode::INVALID_REQUEST,
                    "a request with this id is still running",
                ));
            }
            owed.insert(request.id.clone(), batch.clone());
        }
        Ok(parsed)
    }

    pub async fn send(&self, message: &Value) {
        self.replies.send(message).await;
    }

    /// Waits until every request has its reply.
    pub async fn drained(&self) {
        while !self.replies.owed.lock().is_empty() {
            self.replies.paid.notified().await;
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.registry.close_connection(self.connection);
    }
}

impl Replies {
    async fn forward(&self, message: ServerJsonRpcMessage) {
        let id = match &message {
            ServerJsonRpcMessage::Response(response) => Some(&response.id),
            ServerJsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        match id {
            Some(id) => self.settle(id, Some(&message)).await,
            None => self.send(&message).await,
        }
    }

    /// A cancelled request is settled without a reply.
    async fn settle(&self, id: &RequestId, reply: Option<&ServerJsonRpcMessage>) {
        let batch = self.owed.lock().remove(id).flatten();
        match (&batch, reply) {
            (Some(batch), _) => batch.lock().extend(reply.and_then(|reply| serde_json::to_value(reply).ok())),
            (None, Some(reply)) => self.send(reply).await,
            (None, None) => {}
        }
        self.release(batch).await;
        self.paid.notify_one();
    }

    /// Sends a batch's replies once nobody else holds it.
    async fn release(&self, batch: Option<Batch>) {
        if let Some(replies) = batch.and_then(Arc::into_inner).map(Mutex::into_inner)
            && !replies.is_empty()
        {
            self.send(&replies).await;
        }
    }

    async fn send(&self, message: &impl serde::Serialize) {
        if let Ok(line) = serde_json::to_string(message) {
            let _ = self.to_client.send(line).await;
        }
    }
}
