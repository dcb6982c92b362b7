//! Axum extractors for the workspace and the session that an HTTP request names, used by the MCP, file and console
//! routes. A workspace is a name under which a client's sessions outlast its connection.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::Response;
use url::form_urlencoded;

use super::auth::guard::refuse;
use crate::session::{Address, Caller, ConnectionId, Owner, Workspace};

/// The workspace in the header `X-Workspace`, or else in `?workspace=`.
pub struct RequestedWorkspace(pub Option<Workspace>);

impl<S: Sync> FromRequestParts<S> for RequestedWorkspace {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        workspace_of(parts).map(Self).map_err(|error| refuse(StatusCode::BAD_REQUEST, error.to_string()))
    }
}

/// The session that a request names with its workspace and `?session=`. The holder of a token may also name a session
/// of one of their connections, with `?stream=` or `?connection=`. A server without tokens refuses those two
/// parameters, as they would open a whole session to whoever has a link to one file.
pub struct RequestedSession {
    pub caller: Caller,
    pub address: Address,
}

impl<S: Sync> FromRequestParts<S> for RequestedSession {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        session_of(parts).map_err(|error| refuse(StatusCode::BAD_REQUEST, error.to_string()))
    }
}

/// Returns the first value of the query parameter `name`.
pub fn query_parameter(uri: &Uri, name: &str) -> Option<String> {
    form_urlencoded::parse(uri.query()?.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into())
}

fn session_of(parts: &Parts) -> anyhow::Result<RequestedSession> {
    let owner = *parts.extensions.get::<Owner>().ok_or_else(|| anyhow::anyhow!("the request has no owner"))?;
    let number = |name| query_parameter(&parts.uri, name).map(|text| text.parse::<u64>()).transpose();
    let connection = number("stream")?.map(ConnectionId::Sse).or(number("connection")?.map(ConnectionId::Streamable));
    anyhow::ensure!(
        connection.is_none() || owner != Owner::Local,
        "only a server with tokens opens a connection's session to another client"
    );
    let caller = Caller { owner, connection, workspace: workspace_of(parts)? };
    Ok(RequestedSession { caller, address: Address::parse(query_parameter(&parts.uri, "session"))? })
}

fn workspace_of(parts: &Parts) -> anyhow::Result<Option<Workspace>> {
    let in_header = parts.headers.get("x-workspace").map(|name| name.as_bytes().to_vec());
    let mut pairs = parts.uri.query().unwrap_or_default().split('&');
    let in_query = pairs.find_map(|pair| pair.strip_prefix("workspace="));
    let in_query = in_query.map(|name| percent_encoding::percent_decode_str(&name.replace('+', " ")).collect());
    for name in [in_header, in_query].into_iter().flatten() {
        // Invalid UTF-8 is refused, since replacing the bad bytes could turn two names into one.
        let name = String::from_utf8(name).map_err(|_| anyhow::anyhow!("a workspace's name must be UTF-8"))?;
        if let Some(workspace) = Workspace::parse(&name)? {
            return Ok(Some(workspace));
        }
    }
    Ok(None)
}
