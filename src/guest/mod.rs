//! A guest process: a template, or a worker that holds one session.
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

use crate::os::confine;
use crate::wire::{Order, Report};
use channel::Frame;
use engine::Engine;

/// Runs until the server closes the socket.
pub fn main(may_fork: bool) -> anyhow::Result<()> {
    // SAFETY: this process has one thread. The clock must not depend on the host, as snapshots are shared.
    unsafe { std::env::set_var("TZ", "UTC") };
    let (mut gaps, fork_gate) = confine::before_engine(may_fork);
    channel::greet(fork_gate);

    let boot = channel::receive(None).context("no order to boot")?;
    let Order::Boot { max_memory, .. } = boot.order else { bail!("the first order was not to boot") };
    let mut engine = Engine::start(max_memory)?;
    let heap_len = match boot.gift {
        Some(file) => engine.boot(&boot.header, Some(map(file.into())?))?,
        None => engine.boot(&boot.header, engine::store(boot.blob))?,
    };
    gaps.extend(confine::seal(may_fork, max_memory.saturating_sub(heap_len)));
    channel::report(&Report::Ready { gaps }, &[]);

    loop {
        let delay = engine.turn()?;
        match channel::receive(delay) {
            // Forking is no op: the guest's code has no way to ask for it.
            Some(Frame { order: Order::Fork, gift: Some(socket), .. }) => {
                let processor_time = clock::processor();
                // If it fails, the socket is dropped, which tells the server.
                let is_child = confine::fork().unwrap_or(false);
                if is_child {
                    clock::continue_processor_time(processor_time);
                    channel::adopt(socket);
                    engine.deliver(r#"{"type":"forked"}"#, Vec::new())?;
                }
            }
            Some(frame) => engine.deliver(&frame.header, frame.blob)?,
            None => {}
        }
    }
}

/// The content of an entry of the cache, without a copy.
fn map(file: std::fs::File) -> anyhow::Result<engine::Store> {
    let len = (file.metadata()?.len() as usize).saturating_sub(crate::cache::CHECKSUM_LEN);
    // SAFETY: the cache replaces its files and never changes one, and writes to this mapping stay private.
    let bytes = unsafe { memmap2::MmapOptions::new().len(len).map_copy(&file) }?;
    Ok(deno_core::v8::ArrayBuffer::new_backing_store_from_bytes(Box::new(bytes)).make_shared())
}
