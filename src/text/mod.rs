//! Helpers for text: bounded buffers, terminal escape codes, and JSON that is not parsed.

pub mod capped;
pub mod json;
pub mod screen;
