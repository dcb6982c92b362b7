//! The workspace that an HTTP request names.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;

use super::guard::refuse;
use crate::session::Workspace;

/// From the header `X-Workspace`, or else from `?workspace=`.
pub struct NamedWorkspace(pub Option<Workspace>);

impl<S: Sync> FromRequestParts<S> for NamedWorkspace {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        named_in(parts).map(Self).map_err(|error| refuse(StatusCode::BAD_REQUEST, error.to_string()))
    }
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
