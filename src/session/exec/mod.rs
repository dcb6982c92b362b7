//! Runs one call on a session's Python: the interpreter, its time and memory limits, and the rollback after a failure.
//! The session's runner (`lifecycle/runner/`) and the commands `run` and `doctor` use it.

pub mod call;
pub mod explain;
pub mod import_history;
pub mod interpreter;
pub mod interpreter_process;
pub mod supervision;
pub mod undo_points;
