//! Keeps other text out of the server's stderr while that is a JSON log. `cli/log.rs` sets the mode, and the code that
//! starts another program asks here what stderr to give it.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Records that each later line of stderr must be a JSON object.
pub fn reserve_for_json() {
    IS_JSON.store(true, Ordering::Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Returns the stderr for a program that the server starts. With a JSON log the program's output is discarded, as it is
/// not JSON and may hold anything.
pub fn for_child() -> Stdio {
    if is_json() { Stdio::null() } else { Stdio::inherit() }
}
