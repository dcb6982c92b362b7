// Has lxml's libraries call python/_sandbox/repairs/libraries/iconv.py in place of the C library's `iconv`.

import { withoutSignals } from "../runtime/fibers.js";
import { journalled } from "../wasm/function_table.js";

const FUNCTIONS = ["iconv_open", "iconv", "iconv_close"];
/** Begins the names under which the replacements are imported. Other libraries keep the C library's functions. */
const PREFIX = "python_";

/** The C function pointer of each of {@link FUNCTIONS} in Python. Each returns an errno negated if it fails. @type {number[]} */
let callbacks = [];

export function serveIconv() {
  return { connectIconv: journalled("connectIconv", (/** @type {number[]} */ ...pointers) => void (callbacks = pointers)) };
}

/** @param {() => import("../types.js").Module} module */
export function iconvImports(module) {
  /** @param {number} place in {@link FUNCTIONS} @param {number[]} parameters */
  function call(place, ...parameters) {
    // A callback can neither raise KeyboardInterrupt into C nor give way to another thread.
    const result = withoutSignals(() => module().wasmTable.get(callbacks[place])(...parameters));
    if (result >= 0) return result;
    module().HEAP32[module().mainExports.__errno_location() >>> 2] = -result;
    return -1;
  }
  return Object.fromEntries(FUNCTIONS.map((name, place) => [PREFIX + name, call.bind(null, place)]));
}

/** @param {import("../wasm/binary_format.js").WasmFile} file */
export function patchIconv(file) {
  for (const name of FUNCTIONS) file.renameImport(name, PREFIX + name);
}
