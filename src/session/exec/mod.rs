//! Running one call: the interpreter, its time and memory limits, and rollback.

pub mod call;
pub mod explain;
pub mod import_history;
pub mod interpreter;
pub mod live;
pub mod supervision;
