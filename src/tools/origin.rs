//! Says who a request is from. A transport makes an [`Origin`] from what it knows, and the handler in `mod.rs` refines
//! that with what each request says.

use std::sync::Arc;

use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use tokio_util::sync::CancellationToken;

use super::backpressure::Backpressure;
use crate::session::{Caller, ConnectionId, Workspace};

/// The key in a request's `_meta` of ChatGPT's id for a conversation.
const CONVERSATION_KEY: &str = "openai/session";
/// The `clientInfo` names of claude.ai and of ChatGPT.
const RECONNECTING_CLIENTS: &[&str] = &["Anthropic/ClaudeAI", "Anthropic", "openai-mcp"];

/// What a transport knows about a request.
#[derive(Clone)]
pub struct Origin {
    pub caller: Caller,
    /// The URL at which the client reaches the server's root, with no last `/`. `None` on stdio.
    pub public_url: Option<Arc<str>>,
    /// Whether the client can receive notifications before the reply.
    pub streams: bool,
    pub backpressure: Arc<Backpressure>,
    /// Fires when the client cancels. If this is `None`, rmcp's signal is used, which also fires on a disconnect.
    pub cancelled: Option<Arc<CancellationToken>>,
}

/// Whether the client of that name initializes afresh before nearly every call. Sessions that belonged to such a
/// client's connection would keep nothing between calls.
pub fn reconnects_for_each_call(name: &str) -> bool {
    RECONNECTING_CLIENTS.contains(&name)
}

impl Origin {
    /// Returns the origin of one request. The request may have a workspace (a named group of sessions) of its own: from
    /// the id of its conversation, or from a [`Workspace`] that the transport put in the request's extensions.
    pub(super) fn of_request(&self, context: &RequestContext<RoleServer>) -> Result<Self, ErrorData> {
        let conversation = context.meta.get(CONVERSATION_KEY).and_then(|id| id.as_str());
        let conversation = conversation.map(Workspace::parse).transpose();
        let conversation = conversation
            .map_err(|error| ErrorData::invalid_params(format!("_meta[{CONVERSATION_KEY:?}]: {error}"), None))?
            .flatten();

        let Caller { owner, mut connection, workspace } = self.caller.clone();
        let workspace = if connection == Some(ConnectionId::Stdio) {
            conversation.or(workspace)
        } else {
            let reconnects =
                context.peer.peer_info().is_some_and(|peer| reconnects_for_each_call(&peer.client_info.name));
            connection = connection.filter(|_| !reconnects);
            context.extensions.get::<Workspace>().cloned().or(workspace).or(conversation)
        };
        Ok(Self { caller: Caller { owner, connection, workspace }, ..self.clone() })
    }
}
