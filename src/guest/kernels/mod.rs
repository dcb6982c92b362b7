//! Arithmetic and sorting on WebAssembly's memory in place, with the processor's own vector instructions (js/kernels/).
//!
//! Every address, size and stride comes from hostile code. The kernels reach the memory only as slices of `heap`, so
//! Rust checks each bound. One that returns None has changed nothing, and its caller takes WebAssembly's own way.

#![forbid(unsafe_code)]

mod matrix;
mod products;
mod sorting;

pub use products::{multiply, solve};
pub use sorting::{argsort, sort};
