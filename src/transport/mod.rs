//! stdio, SSE and streamable HTTP.

mod auth;
mod exchange;
mod guard;
mod headers;
mod http;
mod inbound;
mod monitoring;
mod page;
mod pipe;
mod sse;
pub mod stdio;
mod streamable;
mod workspace;

pub use http::Listener;

/// The most that one request may hold, on every transport.
const MAX_REQUEST: usize = 16 << 20;
const TOO_LARGE: &str = "the request is over the limit of 16 MiB; put large data in a mounted folder";
