//! Takes steps back, by the records of the undo journal (`../journal/`).
//!
//! `history.rs` chooses the entries, `plan.rs` checks that they can be reverted without overwriting anyone's work, and
//! `revert.rs` changes the files. `past.rs` only reads old versions.

mod databases;
pub mod history;
mod host_files;
pub mod past;
mod plan;
pub mod reversal;
mod revert;
pub mod rollback;
mod selection;
