//! Utilities for text, used by `session/output/`, `broker/`, `tools/` and `transport/`: bounded buffers, terminal
//! escape codes, and checks on JSON that is not parsed.

pub mod capped;
pub mod json;
pub mod screen;
