//! The server's hold on guest processes: starting, forking, talking to and ending them.

mod group;
mod handle;
mod link;
mod memory_monitor;
mod reaper;

pub use group::{KillGuard, ProcessGroup, keep};
pub use handle::{Death, Process, ResourceShortage};
pub use link::Broken;
pub use memory_monitor::{GrowingGuest, MemoryMonitor, MemoryReading};

// The first argument by which this program knows that the server started it, and as what.
pub const KEEPER_ENTRY: &str = "__keeper";
pub const TEMPLATE_ENTRY: &str = "__template";
pub const WORKER_ENTRY: &str = "__worker";
