//! Starts, forks, talks to, measures and ends guests, the confined processes that run V8. `pool/` builds its workers on
//! [`Process`], and `broker/` uses [`KillGuard`] for the other programs that it starts.

mod group;
mod handle;
mod link;
mod memory_monitor;
mod reaper;

pub use group::{KillGuard, ProcessGroup, run_keeper};
pub use handle::{Process, ProcessExit, ResourceShortage};
pub use link::LinkError;
pub use memory_monitor::{GrowingGuest, MemoryMonitor, MemoryReading};

// The server starts its own executable with one of these as the first argument, which tells `main.rs` what to run: a
// keeper (see `group.rs`), a guest that can fork, or a guest that cannot.
pub const KEEPER_ENTRY: &str = "__keeper";
pub const TEMPLATE_ENTRY: &str = "__template";
pub const WORKER_ENTRY: &str = "__worker";
