// The floating-point flags by which numpy knows of division by zero, overflow, invalid values and singular matrices.
//
// WebAssembly has no such flags, but the processor sets its own as it runs V8's code. js/numpy/float_flags_patch.js makes
// numpy read them through this file.

import { recordingGrowthFailure } from "../runtime/heap_growth.js";
import { ops } from "../runtime/ops.js";

/** numpy's bit for each flag. */
export const [DIVIDE, OVERFLOW, UNDERFLOW, INVALID] = [1, 2, 4, 8];
/** What numpy passes to read the flags and clear them. To only read them, it passes the name of its operation. */
export const CLEAR = -1;

/** The flags that numpy has raised itself, or that have been taken from the processor and not cleared since. */
let flags = 0;

/** Returns the flags that are set, and clears them. */
export function takeFlags() {
  const taken = flags | ops.op_take_float_flags();
  flags = 0;
  return taken;
}

/** @param {number} raised @returns {number} 0, as C's `feraiseexcept` does */
export function raiseFlags(raised) {
  flags |= raised;
  return 0;
}

/**
 * Wraps `body` so that it leaves the flags as they were. JavaScript sets the processor's flags when nothing is wrong,
 * as when it finds that a number is no small integer. So any JavaScript that runs within numpy's loops needs this.
 * @template {(...parameters: number[]) => unknown} Body
 * @param {Body} body
 * @returns {Body}
 */
export function preservingFlags(body) {
  return /** @type {Body} */ (
    (...parameters) => {
      const before = takeFlags();
      const result = body(...parameters);
      takeFlags();
      raiseFlags(before);
      return result;
    }
  );
}

/**
 * Returns the imports through which the patched numpy reads and raises flags, and a way to grow memory that raises
 * none.
 * @param {() => import("../types.js").Module} module
 * @param {Record<string, any>} stockImports Emscripten's own imports
 */
export function floatFlagImports(module, stockImports) {
  return {
    /**
     * @param {number} request {@link CLEAR}, or a pointer, which is to the operation's name when errors are reported
     */
    fetestexcept(request) {
      const found = takeFlags();
      if (found === 0 || request === CLEAR) return found;
      // A vectorized function's loop runs the user's Python, which may have called any JavaScript.
      const ranPython = module().UTF8ToString(request, 200).endsWith(" (vectorized)");
      takeFlags();
      raiseFlags(found);
      return ranPython ? 0 : found;
    },
    feraiseexcept: raiseFlags,
    emscripten_resize_heap: preservingFlags(recordingGrowthFailure(stockImports.emscripten_resize_heap)),
  };
}
