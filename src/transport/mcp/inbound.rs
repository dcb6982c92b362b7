//! Parses what a client sent, on stdio, SSE or streamable HTTP. Input that is no MCP message gets a JSON-RPC error.

use rmcp::model::{ClientJsonRpcMessage, ClientNotification, ErrorCode, RequestId};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::text::json;

const MAX_BATCH_MESSAGES: usize = 256;
const MAX_JSON_VALUES: usize = 20_000;

/// Returns a JSON-RPC error reply.
pub fn error(id: &Value, code: ErrorCode, message: impl AsRef<str>) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message.as_ref()}})
}

/// The id of a request that is too large to parse. Without the id in the error, the client would wait for ever.
#[derive(Deserialize)]
pub struct IdOnly {
    id: RequestId,
}

/// Returns the id that was parsed, or null if none was.
pub fn id_of(request: serde_json::Result<IdOnly>) -> Value {
    request.map(|request| request.id.into_json_value()).unwrap_or_default()
}

/// Returns the error reply to `bytes`, which could not be parsed. The reply has the ids that can be found in `bytes`.
fn error_for_each_id(bytes: &[u8], code: ErrorCode, message: String) -> Value {
    let texts = json::texts_after_ids(bytes).take(MAX_BATCH_MESSAGES);
    let ids = texts.filter_map(|text| match text.trim_ascii_start().first()? {
        b'{' | b'[' => None,
        _ => RequestId::deserialize(&mut serde_json::Deserializer::from_slice(text)).ok(),
    });
    let mut errors: Vec<_> = ids.map(|id| error(&id.into_json_value(), code, &message)).collect();
    match bytes.trim_ascii_start().starts_with(b"[") && !errors.is_empty() {
        true => errors.into(),
        false => errors.pop().unwrap_or_else(|| error(&Value::Null, code, message)),
    }
}

/// Returns the messages in `bytes`, and whether they came as a batch, which MCP's revision 2025-03-26 allows. The error
/// is the reply to send.
pub fn split(bytes: &[u8]) -> Result<(Vec<Value>, bool), Value> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if json::has_more_values(bytes, MAX_JSON_VALUES) {
        let message =
            format!("a request may hold {MAX_JSON_VALUES} JSON values and keys; send large data as a string or a file");
        return Err(error_for_each_id(bytes, ErrorCode::INVALID_REQUEST, message));
    }
    match serde_json::from_slice(bytes) {
        Ok(Value::Array(batch)) if (1..=MAX_BATCH_MESSAGES).contains(&batch.len()) => Ok((batch, true)),
        Ok(Value::Array(_)) => Err(error(
            &Value::Null,
            ErrorCode::INVALID_REQUEST,
            format!("a batch has 1 to {MAX_BATCH_MESSAGES} messages"),
        )),
        Ok(message) => Ok((vec![message], false)),
        Err(parse_error) => {
            // serde_json's errors have no code, so the cause is recognised by its text.
            let is_lone_surrogate =
                ["surrogate", "end of hex escape"].iter().any(|words| parse_error.to_string().contains(words));
            let cause = if is_lone_surrogate {
                "; a string holds half of a surrogate pair, such as a lone \\ud83d"
            } else {
                ""
            };
            Err(error_for_each_id(
                bytes,
                ErrorCode::PARSE_ERROR,
                format!("the request is not valid JSON: {parse_error}{cause}"),
            ))
        }
    }
}

/// Corrects in place what clients commonly get wrong, and parses the result. The error is the reply to send.
pub fn parse(message: &mut Value) -> Result<ClientJsonRpcMessage, Value> {
    let id = message.get("id").filter(|id| id.is_string() || id.is_number()).cloned().unwrap_or_default();
    let invalid = |code, text: &str| error(&id, code, text);
    if message.get("jsonrpc").is_none_or(|version| version != "2.0") {
        return Err(invalid(ErrorCode::INVALID_REQUEST, "a message is a JSON object with \"jsonrpc\": \"2.0\""));
    }
    if message.get("id").is_some_and(|id| !id.is_string() && !id.is_i64()) {
        return Err(invalid(ErrorCode::INVALID_REQUEST, "id must be a string or an integer"));
    }
    if message["params"].is_null() {
        message.as_object_mut().map(|message| message.shift_remove("params"));
    }
    if message["method"] == "tools/call" {
        if !message["params"]["name"].is_string() {
            return Err(invalid(ErrorCode::INVALID_PARAMS, "tools/call needs params.name, the tool's name"));
        }
        let arguments = &mut message["params"]["arguments"];
        *arguments = match arguments.take() {
            Value::Null => json!({}),
            Value::String(text) => serde_json::from_str(&text).unwrap_or_default(),
            other => other,
        };
        if !arguments.is_object() {
            return Err(invalid(ErrorCode::INVALID_PARAMS, "params.arguments must be a JSON object"));
        }
    }
    match ClientJsonRpcMessage::deserialize(&*message) {
        Ok(parsed) => Ok(parsed),
        Err(_) if !message["method"].is_string() => Err(invalid(ErrorCode::INVALID_REQUEST, "method must be a string")),
        Err(_) => Err(invalid(ErrorCode::INVALID_PARAMS, "the params do not fit this method")),
    }
}

/// Returns the id of the request that `message` cancels, if `message` is a cancellation.
pub fn cancelled_request(message: &ClientJsonRpcMessage) -> Option<&RequestId> {
    let ClientJsonRpcMessage::Notification(message) = message else { return None };
    let ClientNotification::CancelledNotification(cancelled) = &message.notification else { return None };
    cancelled.params.request_id.as_ref()
}
