//! The server's hold on guest processes: starting, forking, talking to and ending them.

mod family;
mod link;
mod process;

pub use family::{Family, Leash, keep};
pub use link::Broken;
pub use process::{Death, Process};

/// The first argument by which this program knows that it was started as a helper of the server.
pub const KEEPER_ROLE: &str = "__keeper";
pub const TEMPLATE_ROLE: &str = "__template";
pub const WORKER_ROLE: &str = "__worker";
