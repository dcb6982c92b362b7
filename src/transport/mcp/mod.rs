//! The three MCP transports, and the parsing and batching that they share.

pub mod batch;
pub mod exchange;
pub mod headers;
pub mod inbound;
pub mod pipe;
pub mod sse;
pub mod stdio;
pub mod streamable;
