//! stdio, SSE and streamable HTTP.

mod auth;
mod choice;
mod console;
mod files;
mod http;
mod mcp;
mod monitoring;

pub use auth::issuer::is_private_line;
pub use http::Listener;
pub use mcp::stdio;

/// The most that one request may hold, on every transport.
const MAX_REQUEST: usize = 16 << 20;
/// The most that the unanswered requests of one stream, or over HTTP of one owner, may hold together.
const MAX_IN_PROGRESS: usize = 256 << 20;
const TOO_MUCH: &str = "requests in progress may hold 256 MiB together; wait for some replies";
const TOO_LARGE: &str = "the request is over the limit of 16 MiB; put large data in a mounted folder";
