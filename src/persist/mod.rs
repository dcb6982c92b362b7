//! Saving sessions to the store, and resuming them from it. `src/session/` is the main caller, and docs/store.md has
//! the stored format.
//!
//! A save is one session's image (its interpreter as data) in the store. `saver.rs` decides when a session is saved,
//! `saves.rs` writes and resumes one save, and `store/` holds the bytes and the leases.

mod backlog;
mod base_images;
mod patch;
mod saver;
mod saves;
mod segment_writer;
pub mod store;
mod stored_image;

pub use backlog::{BacklogTicket, SaveBacklog};
pub use saver::{NO_CHECKPOINT, PendingWrite, Saver};
pub use saves::{Manifest, PendingSave, SaveService};
