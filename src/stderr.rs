//! Who may write to the server's stderr, which is its log.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// From now on each line there must be a JSON object.
pub fn reserve_for_json() {
    IS_JSON.store(true, Ordering::Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// The stderr of another program that the server starts. What it prints is not JSON, and may hold anything.
pub fn for_child() -> Stdio {
    if is_json() { Stdio::null() } else { Stdio::inherit() }
}
