//! What runs inside a guest process, whatever its role: V8, its ops, and the loop that takes orders.
//!
//! It has one thread, so that it can fork, and one descriptor: the socket to the server.

mod channel;
mod clock;
mod engine;
mod float_flags;
mod hashing;
mod interrupt;
mod ops;
mod optimiser;
mod svg;
mod tls;

use anyhow::{Context, bail};

use crate::os::{Title, confine};
use crate::wire::{Order, Report};
use channel::Frame;
use engine::Engine;

/// Runs until the server closes the socket. `entry` is the argument that the process was started with.
pub fn main(entry: &str, may_fork: bool) -> anyhow::Result<()> {
    // SAFETY: this is the only call, and `entry` is a copy.
    let mut title = unsafe { Title::take() };
    // SAFETY: this process has one thread. The clock must not depend on the host, as snapshots are shared.
    unsafe { std::env::set_var("TZ", "UTC") };
    let (mut gaps, fork_gate) = confine::before_engine(may_fork);
    channel::greet(fork_gate);

    let boot = channel::receive(None).context("no order to boot")?;
    let Order::Boot { role, snapshot_len, max_memory, .. } = boot.order else {
        bail!("the first order was not to boot")
    };
    title.set(&format!("pyodide-mcp {role}, started as {entry}"));
    let mut engine = Engine::start(max_memory)?;
    let heap_len = match boot.gift {
        Some(file) => engine.boot(&boot.header, Some(map(file.into(), snapshot_len)?))?,
        None => engine.boot(&boot.header, engine::store(boot.blob))?,
    };
    gaps.extend(confine::seal(may_fork, max_memory.saturating_sub(heap_len)));
    channel::report(&Report::Ready { gaps }, &[]);

    loop {
        let delay = engine.turn()?;
        match channel::receive(delay) {
            // The guest has no op that forks: only the server can order it.
            Some(Frame { order: Order::Fork { role }, gift: Some(socket), .. }) => {
                let processor_time = clock::processor();
                // If it fails, the socket is dropped, which tells the server.
                let is_child = confine::fork().unwrap_or(false);
                if is_child {
                    clock::continue_processor_time(processor_time);
                    title.set(&format!("pyodide-mcp {role}, forked from {entry}"));
                    channel::adopt(socket);
                    engine.deliver(r#"{"type":"forked"}"#, Vec::new())?;
                }
            }
            Some(frame) => engine.deliver(&frame.header, frame.blob)?,
            None => {}
        }
    }
}

/// The first `len` bytes of a file of the cache, without a copy.
fn map(file: std::fs::File, len: usize) -> anyhow::Result<engine::Store> {
    // SAFETY: the cache replaces its files and never changes one, and writes to this mapping stay private.
    let bytes = unsafe { memmap2::MmapOptions::new().len(len).map_copy(&file) }?;
    Ok(deno_core::v8::ArrayBuffer::new_backing_store_from_bytes(Box::new(bytes)).make_shared())
}
