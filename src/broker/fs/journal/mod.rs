//! The undo journal: for each step of a session, the inverse of each change that the step made to a mount.
//!
//! A *step* is one call that can change something. An *entry* is one run of changes on disk: most steps that change
//! files have one. docs/undo-format.md describes the files.

pub(super) mod content;
pub mod describe;
pub(super) mod ending;
pub(super) mod entry;
pub mod format;
mod last_states;
pub(super) mod log;
pub(super) mod net_changes;
pub(super) mod path_map;
pub mod recorder;
pub(super) mod recording;
pub(super) mod space;
pub mod steps;
pub(super) mod tree;
