//! Checks the MCP headers of a streamable HTTP request, for `streamable.rs`. The headers must agree with the body,
//! since proxies route by them. A revision is a version of the MCP specification.

use axum::http::HeaderMap;
use base64::prelude::*;
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorCode, GetMeta, ProtocolVersion};
use rmcp::transport::common::http_header::{
    BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX, HEADER_MCP_METHOD, HEADER_MCP_NAME, HEADER_MCP_PROTOCOL_VERSION,
    HEADER_SESSION_ID,
};
use serde_json::Value;

use super::inbound;

/// The first revision in which each request names its version and its client, in `_meta`.
pub const FIRST_STATELESS_REVISION: ProtocolVersion = ProtocolVersion::V_2026_07_28;

/// The code and the message of the JSON-RPC error to reply with.
struct HeaderError(ErrorCode, String);

fn mismatch(message: String) -> HeaderError {
    HeaderError(ErrorCode::HEADER_MISMATCH, message)
}

/// Returns the revision that the headers name, or else the error to reply with. `raw` is the JSON of `message`.
pub fn check(headers: &HeaderMap, message: &ClientJsonRpcMessage, raw: &Value) -> Result<ProtocolVersion, Value> {
    let check_all = || {
        single_value(headers, HEADER_SESSION_ID)?;
        let version = single_value(headers, HEADER_MCP_PROTOCOL_VERSION)?;
        let request = if let ClientJsonRpcMessage::Request(request) = message { Some(&request.request) } else { None };
        check_version_is_usable(version, request)?;
        if version.is_some_and(|version| version >= ProtocolVersion::STANDARD_HEADERS.as_str()) {
            check_routing(headers, raw)?;
        }
        request.map_or(Ok(()), |request| check_meta(version, request))?;
        // A request without the version header is taken to be of 2025-03-26, the last revision that lacks the header.
        Ok(version
            .and_then(|version| serde_json::from_value(version.into()).ok())
            .unwrap_or(ProtocolVersion::V_2025_03_26))
    };
    check_all().map_err(|HeaderError(code, text)| inbound::error(&raw["id"], code, text))
}

/// Returns the header's value, and refuses a second value, which could tell a proxy one thing and this server another.
fn single_value<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, HeaderError> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(value), None) => {
            value.to_str().map(Some).map_err(|_| mismatch(format!("the {name} header is not ASCII")))
        }
        (Some(_), Some(_)) => Err(mismatch(format!("the {name} header is given more than once"))),
    }
}

fn check_version_is_usable(version: Option<&str>, request: Option<&ClientRequest>) -> Result<(), HeaderError> {
    let Some(version) = version else { return Ok(()) };
    let problem = match request {
        Some(ClientRequest::InitializeRequest(initialize))
            if initialize.params.protocol_version.as_str() == version =>
        {
            return Ok(());
        }
        Some(ClientRequest::InitializeRequest(_)) => "differs from params.protocolVersion",
        // The handler itself refuses an unknown version in `_meta`, with a list of the versions that it supports.
        Some(request) if request.get_meta().protocol_version().is_some() => return Ok(()),
        _ if ProtocolVersion::KNOWN_VERSIONS.iter().any(|known| known.as_str() == version) => return Ok(()),
        _ => "is not supported",
    };
    Err(HeaderError(ErrorCode::INVALID_REQUEST, format!("{HEADER_MCP_PROTOCOL_VERSION} {version} {problem}")))
}

/// Checks that `Mcp-Method` repeats the method, and that `Mcp-Name` repeats the tool, prompt, resource or task.
fn check_routing(headers: &HeaderMap, raw: &Value) -> Result<(), HeaderError> {
    let Some(method) = raw["method"].as_str() else { return Ok(()) };
    match single_value(headers, HEADER_MCP_METHOD)? {
        // At `initialize` a client does not yet know which revision it will get.
        None if method == "initialize" => {}
        given => check_matches_body(HEADER_MCP_METHOD, given, method)?,
    }
    let parameter = match method {
        "tools/call" | "prompts/get" => "name",
        "resources/read" | "resources/subscribe" | "resources/unsubscribe" => "uri",
        "tasks/get" | "tasks/update" | "tasks/cancel" => "taskId",
        _ => return Ok(()),
    };
    let Some(name) = raw["params"][parameter].as_str() else { return Ok(()) };
    let given = single_value(headers, HEADER_MCP_NAME)?.map(decode_name).transpose()?;
    check_matches_body(HEADER_MCP_NAME, given.as_deref(), name)
}

fn check_matches_body(header: &str, given: Option<&str>, in_body: &str) -> Result<(), HeaderError> {
    match given {
        Some(given) if given == in_body => Ok(()),
        Some(given) => Err(mismatch(format!("the {header} header is {given:.200}, and the body has {in_body:.200}"))),
        None => Err(mismatch(format!("the {header} header is missing; it must be {in_body:.200}"))),
    }
}

/// Decodes `Mcp-Name`. A name that a header cannot hold as it is comes in Base64, between a prefix and a suffix.
fn decode_name(value: &str) -> Result<String, HeaderError> {
    let encoded = value.strip_prefix(BASE64_HEADER_PREFIX).and_then(|rest| rest.strip_suffix(BASE64_HEADER_SUFFIX));
    let Some(encoded) = encoded else { return Ok(value.into()) };
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.ok_or_else(|| mismatch(format!("the {HEADER_MCP_NAME} header is not UTF-8 in Base64")))
}

/// Checks that `params._meta` names the same revision as the header, and is present where the revision needs it.
fn check_meta(version: Option<&str>, request: &ClientRequest) -> Result<(), HeaderError> {
    let meta = request.get_meta();
    let needs_meta = matches!(request, ClientRequest::DiscoverRequest(_))
        || version.is_some_and(|version| version >= FIRST_STATELESS_REVISION.as_str());
    match meta.protocol_version() {
        _ if matches!(request, ClientRequest::InitializeRequest(_)) => Ok(()),
        Some(in_body) => check_matches_body(HEADER_MCP_PROTOCOL_VERSION, version, in_body.as_str()),
        None if needs_meta => {
            let missing = meta.missing_required_keys(&FIRST_STATELESS_REVISION).join(", ");
            Err(HeaderError(ErrorCode::INVALID_PARAMS, format!("params._meta needs a valid {missing}")))
        }
        None => Ok(()),
    }
}
