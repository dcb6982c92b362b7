// Rewrites numpy's libraries as they load (js/image/library_patches.js), so that they use the floating-point flags of
// js/numpy/float_flags.js.
//
// Emscripten defines C's FE_ constants as 0. numpy still calls `fetestexcept(0)` and `feraiseexcept(0)`, but it drops
// the result of `fetestexcept`, and the compiler has merged numpy's four functions that call `feraiseexcept` into one.
// All of this can go when WebAssembly has such flags.

import { CLEAR, DIVIDE, INVALID, OVERFLOW } from "./float_flags.js";
import { CODE, FUNCTIONS, leb, occurrences } from "../wasm/binary_format.js";

/** @typedef {import("../wasm/binary_format.js").WasmFile} WasmFile */

// WebAssembly's opcodes.
const [NOP, END, RETURN, CALL, DROP, LOCAL_GET, CONSTANT] = [0x01, 0x0b, 0x0f, 0x10, 0x1a, 0x20, 0x41];

/**
 * The flag that each call of the merged function means, in the order of the code, as read against numpy 2.4.3's source:
 * timedelta's divisions, float16's `spacing` and `nextafter`, and the integers' divisions.
 * tests/numerics/test_float_errors.py checks the list against native numpy. A build with another number of calls gets
 * the commonest flag for all.
 */
const FLAG_BY_CALL_SITE = ["ddiddiid", "ioo", "od".repeat(12) + "d".repeat(12), "d".repeat(8) + "ddod".repeat(4)].join(
  "",
);
/** @type {Record<string, number>} */
const FLAG_OF = { d: DIVIDE, i: INVALID, o: OVERFLOW };

/** The most bytes of code that one of numpy's functions for the flags has before it calls another. */
const MAX_PROLOGUE_BYTES = 40;

/** @param {number} value from -64 to 63 */
const constant = (value) => [CONSTANT, value & 0x7f];
/** @param {number} index */
const call = (index) => [CALL, ...leb(index)];

/**
 * Returns the only offset at which the code has `bytes`. Throws unless there is exactly one.
 * @param {WasmFile} file
 * @param {number[]} bytes
 */
function onlyOffset(file, bytes) {
  const offsets = occurrences(file.section(CODE), bytes);
  if (offsets.length !== 1) throw new Error(`${offsets.length} places match where one should`);
  return offsets[0];
}

/**
 * Makes a function return what `fetestexcept` says. All that it did up to `end` is bypassed, since it began by making
 * room on C's stack, which the early return would never give back.
 * @param {WasmFile} file @param {number} end an offset in the function's first instructions @param {number[]} argument
 * @returns {number} the function's index
 */
function returnFlags(file, end, argument) {
  const { index, start } = file.functionAt(end);
  if (end - start > MAX_PROLOGUE_BYTES) throw new Error("its functions for the flags have been merged into others");
  file
    .section(CODE)
    .fill(NOP, start, end)
    .set([...argument, ...call(file.importedFunction("fetestexcept")), RETURN], start);
  return index;
}

/** Returns the offset just after the only call of `fetestexcept`, whose result is dropped. @param {WasmFile} file */
function endOfTest(file) {
  const test = [...constant(0), ...call(file.importedFunction("fetestexcept")), DROP];
  return onlyOffset(file, test) + test.length;
}

/** Patches numpy.linalg, which only ever clears the flags, and only ever raises "invalid". @param {WasmFile} file */
export function patchLinearAlgebra(file) {
  returnFlags(file, endOfTest(file), constant(CLEAR));
  const raise = call(file.importedFunction("feraiseexcept"));
  file.section(CODE).set(constant(INVALID), onlyOffset(file, [...constant(0), ...raise, DROP]));
}

/** Patches numpy's core library, which reads, clears and raises each of the flags. @param {WasmFile} file */
export function patchCore(file) {
  const getFlags = returnFlags(file, endOfTest(file), [LOCAL_GET, 0]);
  // The callers that drop the result of `getFlags` are those that clear the flags. A function that only reads the flags
  // was merged with them.
  const dropping = [...call(getFlags), DROP];
  for (const offset of occurrences(file.section(CODE), dropping)) {
    returnFlags(file, offset + dropping.length, constant(CLEAR));
  }

  const raise = call(file.importedFunction("feraiseexcept"));
  const merged = file.functionAt(onlyOffset(file, [...constant(0), ...raise, DROP, END]));
  const callers = occurrences(file.section(CODE), call(merged.index));
  if (callers.length !== FLAG_BY_CALL_SITE.length) return file.section(CODE).set(constant(DIVIDE), merged.start);

  // Adds a function for each flag. Each new index takes as many bytes as the merged one's, so that no call moves.
  const letters = Object.keys(FLAG_OF);
  const first = file.functionCount();
  callers.forEach((offset, callIndex) =>
    file.section(CODE).set(call(first + letters.indexOf(FLAG_BY_CALL_SITE[callIndex])), offset),
  );
  const bodies = letters.map((letter) => [0, ...constant(FLAG_OF[letter]), ...raise, DROP, END]);
  file.append(
    FUNCTIONS,
    letters.map(() => leb(file.typeOf(merged.index))),
  );
  file.append(
    CODE,
    bodies.map((body) => [body.length, ...body]),
  );
}
