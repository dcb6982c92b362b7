//! The server's hold on guest processes: starting, forking, talking to and ending them.

mod census;
mod family;
mod link;
mod member;
mod reaper;

pub use census::{Census, Grower, Tally};
pub use family::{Family, Leash, keep};
pub use link::Broken;
pub use member::{Death, Process, Shortage};

// The first argument by which this program knows that the server started it, and as what.
pub const KEEPER_ENTRY: &str = "__keeper";
pub const TEMPLATE_ENTRY: &str = "__template";
pub const WORKER_ENTRY: &str = "__worker";
