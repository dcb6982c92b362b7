//! The child processes of one worker (`table.rs`), and the limits that all children of a session share (`budget.rs`).
//! `worker/code_runner.rs` starts children, and `worker/child.rs` runs each one.

pub mod budget;
pub mod table;
