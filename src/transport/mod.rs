//! How clients reach the server: MCP over stdio, SSE and streamable HTTP, and the other HTTP routes (file transfers,
//! the console, health and metrics). `cli/commands/serve.rs` starts the transports, which pass each tool call to
//! `tools/`.

mod auth;
mod console;
mod extractors;
mod files;
mod http;
mod mcp;
mod monitoring;

pub use auth::issuer::is_https_or_loopback;
pub use http::Listener;
pub use mcp::stdio;

/// The size limit of one request, on every transport.
const MAX_REQUEST_BYTES: usize = 16 << 20;
/// The limit on the total size of the unanswered requests of one stream or, over HTTP, of one owner (whoever holds one
/// token).
const MAX_IN_PROGRESS_BYTES: usize = 256 << 20;
const TOO_MUCH_IN_PROGRESS: &str = "requests in progress may hold 256 MiB together; wait for some replies";
const REQUEST_TOO_LARGE: &str = "the request is over the limit of 16 MiB; put large data in a mounted folder";
