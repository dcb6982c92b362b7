//! Saving sessions to the store, and resuming them from it. docs/store.md has the format.

mod backlog;
mod base_images;
mod patch;
mod saver;
mod saves;
mod segment_writer;
pub mod store;
mod stored_image;

pub use backlog::{Backlog, Ticket};
pub use saver::{NO_CHECKPOINT, PendingWrite, Saver};
pub use saves::{Manifest, PendingSave, Saves};
