//! The host's folders that guests see: their mounts, open files, locks and whole-file writes.

mod files;
mod handles;
mod listings;
mod locks;
mod mounts;
mod reopening;
mod root;
mod stamp;
pub mod transfer_file;
mod writer;

pub use files::Content;
pub(super) use files::{OpenFile, Opened};
pub(super) use handles::{Handle, Handles};
pub use mounts::{Mount, MountTable, Mounts};
pub use reopening::SavedFiles;
pub use writer::WriteMode;
