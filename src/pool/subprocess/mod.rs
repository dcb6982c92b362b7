//! The child processes of one worker, and the limits that a session's children share.

pub mod budget;
pub mod table;
