//! The host's folders that guests see: their mounts, open files, locks and whole-file writes.

mod files;
mod handles;
mod hidden;
mod listings;
mod locks;
mod mounts;
mod reopening;
mod root;
mod stamp;
mod writer;

pub use files::Content;
pub(super) use files::{OpenFile, read_at};
pub(super) use handles::{Handle, Handles};
pub(super) use hidden::HiddenPaths;
pub use mounts::{Mount, MountTable, Mounts};
pub use reopening::SavedFiles;
pub(super) use stamp::id_of;
pub use writer::WriteMode;
