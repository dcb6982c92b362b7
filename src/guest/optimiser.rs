//! The switch for V8's optimising compiler, which python/_sandbox/optimiser.py works.
//!
//! With one thread it blocks the code that it optimises. V8 reads this flag each time that it finds a function hot.
//! When it is off, the function is queued for threads that do not exist, and is found hot again later.

use deno_core::v8;

/// Among V8's flags at its start.
pub const SWITCHABLE: &str = "--no-freeze-flags-after-init";

/// Switches it off, but leaves each function of a new module as quick to be found hot.
pub fn hold_back() {
    v8::V8::set_flags_from_string("--no-wasm-sync-tier-up");
}

/// Being found hot costs time too, so that happens less often while it is off.
pub fn switch(on: bool) {
    v8::V8::set_flags_from_string(match on {
        true => "--wasm-sync-tier-up --wasm-tiering-budget=13000000",
        false => "--no-wasm-sync-tier-up --wasm-tiering-budget=100000000",
    });
}
