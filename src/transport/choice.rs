//! The workspace and the session that an HTTP request names.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::Response;
use url::form_urlencoded;

use super::auth::guard::refuse;
use crate::session::{Address, Caller, ConnectionId, Owner, Workspace};

/// From the header `X-Workspace`, or else from `?workspace=`.
pub struct NamedWorkspace(pub Option<Workspace>);

impl<S: Sync> FromRequestParts<S> for NamedWorkspace {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        named_in(parts).map(Self).map_err(|error| refuse(StatusCode::BAD_REQUEST, error.to_string()))
    }
}

/// From the workspace and `?session=`. The owner of a token may also choose a session of one of their connections,
/// with `?stream=` or `?connection=`. Without tokens that would open a whole session to whoever has a link to one file.
pub struct ChosenSession {
    pub caller: Caller,
    pub address: Address,
}

impl<S: Sync> FromRequestParts<S> for ChosenSession {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        chosen_in(parts).map_err(|error| refuse(StatusCode::BAD_REQUEST, error.to_string()))
    }
}

pub fn parameter(uri: &Uri, name: &str) -> Option<String> {
    form_urlencoded::parse(uri.query()?.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into())
}

fn chosen_in(parts: &Parts) -> anyhow::Result<ChosenSession> {
    let owner = *parts.extensions.get::<Owner>().ok_or_else(|| anyhow::anyhow!("the request has no owner"))?;
    let number = |name| parameter(&parts.uri, name).map(|text| text.parse::<u64>()).transpose();
    let connection = number("stream")?.map(ConnectionId::Sse).or(number("connection")?.map(ConnectionId::Streamable));
    anyhow::ensure!(
        connection.is_none() || owner != Owner::Local,
        "only a server with tokens opens a connection's session to another client"
    );
    let caller = Caller { owner, connection, workspace: named_in(parts)? };
    Ok(ChosenSession { caller, address: Address::parse(parameter(&parts.uri, "session"))? })
}

fn named_in(parts: &Parts) -> anyhow::Result<Option<Workspace>> {
    let in_header = parts.headers.get("x-workspace").map(|name| name.as_bytes().to_vec());
    let mut pairs = parts.uri.query().unwrap_or_default().split('&');
    let in_query = pairs.find_map(|pair| pair.strip_prefix("workspace="));
    let in_query = in_query.map(|name| percent_encoding::percent_decode_str(&name.replace('+', " ")).collect());
    for name in [in_header, in_query].into_iter().flatten() {
        // Were bad bytes replaced, two names could become one.
        let name = String::from_utf8(name).map_err(|_| anyhow::anyhow!("a workspace's name must be UTF-8"))?;
        if let Some(workspace) = Workspace::parse(&name)? {
            return Ok(Some(workspace));
        }
    }
    Ok(None)
}
