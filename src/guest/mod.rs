//! What runs inside a guest process, whatever its role: V8, its ops, and the loop that takes orders.
//!
//! Once it has booted it has one thread, so that it can fork, and one descriptor: the socket to the server.

mod channel;
mod clock;
mod engine;
mod files;
mod float_flags;
mod hashing;
mod image;
mod interrupt;
mod kernels;
mod ops;
mod optimiser;
mod runtime;
mod svg;
mod tls;
mod tzif;

use anyhow::{Context, bail};

use crate::os::{Title, confine};
use crate::wire::{Order, Report};
use channel::Frame;
use engine::{Booted, Engine};

/// What Pyodide's start takes beside its heap. It is added to the limit of a process that is sealed before that.
const ROOM_TO_BOOT: u64 = 64 << 20;

/// Runs until the server closes the socket. `entry` is the argument that the process was started with.
pub fn main(entry: &str, may_fork: bool) -> anyhow::Result<()> {
    // SAFETY: this is the only call, and `entry` is a copy.
    let mut title = unsafe { Title::take() };
    // SAFETY: this process has one thread. The clock must not depend on the host, as images are shared.
    unsafe { std::env::set_var("TZ", "UTC") };
    let (mut gaps, fork_gate) = confine::before_engine(may_fork);
    channel::greet(fork_gate);

    let boot = channel::receive(None).context("no order to boot")?;
    let Order::Boot { role, max_memory, brings_bundle, .. } = boot.order else {
        bail!("the first order was not to boot")
    };
    title.set(&format!("pyodide-mcp {role}, started as {entry}"));
    // The seal comes before anything from the store is run or read, since that is as hostile as a session's code.
    let (mut engine, code_cache) = if brings_bundle {
        files::adopt(&boot.blob)?;
        let seal = || gaps.extend(confine::seal(may_fork, max_memory + ROOM_TO_BOOT));
        let mut engine = Engine::start(max_memory, Some(seal))?;
        engine.boot(&boot.header, &[])?;
        (engine, Vec::new())
    } else {
        let mut engine = Engine::start(max_memory, None::<fn()>)?;
        let Booted { heap_len, code_cache } = engine.boot(&boot.header, &boot.blob)?;
        gaps.extend(confine::seal(may_fork, max_memory.saturating_sub(heap_len)));
        (engine, code_cache)
    };
    channel::report(&Report::Ready { gaps }, &code_cache);
    drop((boot.blob, code_cache));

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
            Some(Frame { order: Order::Restore { lent_len }, gift: Some(file), header, blob }) => {
                image::with_lent_file(file.into(), lent_len, || engine.deliver(&header, blob))??;
            }
            Some(Frame { order: Order::Tidy, .. }) => engine.tidy(),
            Some(frame) => engine.deliver(&frame.header, frame.blob)?,
            None => {}
        }
    }
}
