//! Switches V8's optimising compiler for WebAssembly on and off. python/_sandbox/optimiser.py decides when.
//!
//! With one thread, the optimiser blocks the code that it optimises. V8 reads `--wasm-sync-tier-up` each time that it
//! finds a function hot. While that flag is off, the function is queued for threads that do not exist, and is found hot
//! again later.

use deno_core::v8;

/// The flag that V8 must be started with, so that its other flags can still change afterwards.
pub const SWITCHABLE_FLAG: &str = "--no-freeze-flags-after-init";

/// Switches the optimiser off, but keeps V8's default tiering budget, so that a new module's functions are found hot as
/// soon as usual.
pub fn disable_at_start() {
    v8::V8::set_flags_from_string("--no-wasm-sync-tier-up");
}

/// Switches the optimiser on or off. Finding a function hot costs time too, so a larger tiering budget makes that
/// happen less often while the optimiser is off.
pub fn set_enabled(on: bool) {
    v8::V8::set_flags_from_string(match on {
        true => "--wasm-sync-tier-up --wasm-tiering-budget=13000000",
        false => "--no-wasm-sync-tier-up --wasm-tiering-budget=100000000",
    });
}
