//! A connection with one channel each way: stdio, or an SSE stream and its POSTs.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, GetExtensions, RequestId, ServerJsonRpcMessage};
use serde_json::Value;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::batch::BatchReplies;
use super::inbound;
use crate::session::{Caller, ConnectionId, Owner, Registry, Workspace};
use crate::tools::{Origin, Pace, Server, Toolbox};
use crate::transport::{MAX_IN_PROGRESS, TOO_MUCH};

/// No request is taken from a client that has yet to take this many bytes of replies.
pub const MAX_UNTAKEN: usize = 32 << 20;
/// What a request counts for at least, so that their number is bounded too.
const LEAST_COST: usize = 64 << 10;

/// Dropping it ends the connection and its sessions.
pub struct Pipe {
    to_server: futures::channel::mpsc::Sender<ClientJsonRpcMessage>,
    replies: Arc<Replies>,
    registry: Arc<Registry>,
    connection: ConnectionId,
    _stop: DropGuard,
}

type Batch = Arc<Mutex<BatchReplies>>;

/// The messages for the client, each one line of JSON.
pub struct Outgoing {
    lines: mpsc::UnboundedReceiver<String>,
    pace: Arc<Pace>,
}

impl Outgoing {
    pub async fn recv(&mut self) -> Option<String> {
        self.lines.recv().await.inspect(|line| self.pace.untaken.send_modify(|untaken| *untaken -= line.len()))
    }

    pub fn blocking_recv(&mut self) -> Option<String> {
        futures::executor::block_on(self.recv())
    }
}

struct Replies {
    to_client: mpsc::UnboundedSender<String>,
    pace: Arc<Pace>,
    /// Requests that are owed a reply, each with its share of `room`.
    owed: Mutex<HashMap<RequestId, (Option<Batch>, OwnedSemaphorePermit)>>,
    room: Arc<Semaphore>,
    paid: Notify,
}

impl Pipe {
    pub fn open(
        toolbox: Arc<Toolbox>,
        owner: Owner,
        connection: ConnectionId,
        workspace: Option<Workspace>,
        public_url: Option<Arc<str>>,
    ) -> (Self, Outgoing) {
        let ((to_client, lines), pace) = (mpsc::unbounded_channel(), Pace::new());
        let (outgoing, room) = (Outgoing { lines, pace: pace.clone() }, Semaphore::new(MAX_IN_PROGRESS).into());
        let replies =
            Arc::new(Replies { to_client, pace: pace.clone(), room, owed: Mutex::default(), paid: Notify::new() });
        let (to_server, from_client) = futures::channel::mpsc::channel(16);
        let sink = Box::pin(futures::sink::unfold(replies.clone(), async |replies: Arc<Replies>, message| {
            replies.forward(message);
            Ok::<_, std::io::Error>(replies)
        }));
        let caller = Caller { owner, connection: Some(connection), workspace };
        let origin = Origin { caller, public_url, streams: true, pace, cancelled: None };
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
        let cost = (bytes.len() / messages.len()).max(LEAST_COST);
        for mut message in messages {
            match (self.admit(&mut message, cost, &batch), &batch) {
                (Ok(mut parsed), _) => {
                    if let (ClientJsonRpcMessage::Request(request), Some(workspace)) = (&mut parsed, &workspace) {
                        request.request.extensions_mut().insert(workspace.clone());
                    }
                    let cancelled = inbound::cancelled_request(&parsed).cloned();
                    let _ = self.to_server.clone().send(parsed).await;
                    if let Some(id) = cancelled {
                        self.replies.settle(&id, None);
                    }
                }
                (Err(reply), Some(batch)) => batch.lock().add(&reply["id"], &reply),
                (Err(reply), None) => return Err(reply),
            }
        }
        self.replies.release(batch);
        Ok(())
    }

    fn admit(&self, message: &mut Value, cost: usize, batch: &Option<Batch>) -> Result<ClientJsonRpcMessage, Value> {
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
            let share = self.replies.room.clone().try_acquire_many_owned(cost as u32);
            let share = share.map_err(|_| inbound::error(&message["id"], ErrorCode::INVALID_REQUEST, TOO_MUCH))?;
            owed.insert(request.id.clone(), (batch.clone(), share));
        }
        Ok(parsed)
    }

    pub fn send(&self, message: &Value) {
        self.replies.send(message);
    }

    pub fn has_room(&self) -> bool {
        *self.replies.pace.untaken.borrow() < MAX_UNTAKEN
    }

    /// Waits for the client to take enough of its replies.
    pub async fn room(&self) {
        let _ = self.replies.pace.untaken.subscribe().wait_for(|untaken| *untaken < MAX_UNTAKEN).await;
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
    fn forward(&self, message: ServerJsonRpcMessage) {
        let id = match &message {
            ServerJsonRpcMessage::Response(response) => Some(&response.id),
            ServerJsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        match id {
            Some(id) => self.settle(id, Some(&message)),
            // Progress is of no use to a client that is behind.
            None if *self.pace.untaken.borrow() >= MAX_UNTAKEN => {}
            None => self.send(&message),
        }
    }

    /// A cancelled request is settled without a reply.
    fn settle(&self, id: &RequestId, reply: Option<&ServerJsonRpcMessage>) {
        let batch = self.owed.lock().remove(id).and_then(|(batch, _)| batch);
        match (&batch, reply) {
            (Some(batch), Some(reply)) => batch.lock().add(&id.clone().into_json_value(), reply),
            (None, Some(reply)) => self.send(reply),
            (_, None) => {}
        }
        self.release(batch);
        self.paid.notify_one();
    }

    /// Sends a batch's replies once nobody else holds it.
    fn release(&self, batch: Option<Batch>) {
        if let Some(line) = batch.and_then(Arc::into_inner).and_then(|replies| replies.into_inner().into_json()) {
            self.send_line(line);
        }
    }

    fn send(&self, message: &impl serde::Serialize) {
        if let Ok(line) = serde_json::to_string(message) {
            self.send_line(line);
        }
    }

    fn send_line(&self, mut line: String) {
        line.shrink_to_fit();
        self.pace.untaken.send_modify(|untaken| *untaken += line.len());
        let _ = self.to_client.send(line);
    }
}
