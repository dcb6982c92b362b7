//! Who a request is from: what its transport knows, and what the request adds to that.

use std::sync::Arc;

use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use tokio_util::sync::CancellationToken;

use super::pace::Pace;
use crate::session::{Caller, ConnectionId, Workspace};

/// ChatGPT's id for a conversation.
const CONVERSATION: &str = "openai/session";
/// The `clientInfo` names of claude.ai and of ChatGPT.
const RECONNECTING_CLIENTS: &[&str] = &["Anthropic/ClaudeAI", "Anthropic", "openai-mcp"];

/// What a transport knows about a request.
#[derive(Clone)]
pub struct Origin {
    pub caller: Caller,
    /// Where the client reaches the server's root, with no last `/`. None on stdio.
    pub public_url: Option<Arc<str>>,
    /// Whether the client can receive notifications before the reply.
    pub streams: bool,
    pub pace: Arc<Pace>,
    /// Fires when the client cancels. Without it, rmcp's signal counts, which also fires on a disconnect.
    pub cancelled: Option<Arc<CancellationToken>>,
}

/// Whether the client of that name initializes afresh before nearly every call. Its connection would keep nothing.
pub fn reconnects_for_each_call(name: &str) -> bool {
    RECONNECTING_CLIENTS.contains(&name)
}

impl Origin {
    /// A transport may give one request a workspace of its own, as an extension of that.
    pub(super) fn of_request(&self, context: &RequestContext<RoleServer>) -> Result<Self, ErrorData> {
        let conversation = context.meta.get(CONVERSATION).and_then(|id| id.as_str());
        let conversation = conversation.map(Workspace::parse).transpose();
        let conversation = conversation
            .map_err(|error| ErrorData::invalid_params(format!("_meta[{CONVERSATION:?}]: {error}"), None))?
            .flatten();

        let Caller { owner, mut connection, workspace } = self.caller.clone();
        let workspace = if connection == Some(ConnectionId::Stdio) {
            conversation.or(workspace)
        } else {
            let is_fleeting =
                context.peer.peer_info().is_some_and(|peer| reconnects_for_each_call(&peer.client_info.name));
            connection = connection.filter(|_| !is_fleeting);
            context.extensions.get::<Workspace>().cloned().or(workspace).or(conversation)
        };
        Ok(Self { caller: Caller { owner, connection, workspace }, ..self.clone() })
    }
}
