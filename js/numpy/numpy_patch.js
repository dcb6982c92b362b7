// Rewrites numpy's libraries as they load, so that they use the flags of js/numpy/float_flags.js.
//
// Emscripten defines C's FE_ constants as 0. numpy still calls `fetestexcept(0)` and `feraiseexcept(0)`, but it drops
// the first's result, and the compiler has merged its four functions that call the second. All of this can go when
// WebAssembly has such flags.

import { CLEAR, DIVIDE, INVALID, OVERFLOW } from "./float_flags.js";
import { CODE, FUNCTIONS, leb, occurrences } from "../wasm/binary_format.js";

/** @typedef {import("../wasm/binary_format.js").WasmFile} WasmFile */

const [NOP, END, RETURN, CALL, DROP, LOCAL_GET, CONSTANT] = [0x01, 0x0b, 0x0f, 0x10, 0x1a, 0x20, 0x41];

/**
 * The flag that each call of the merged function means, in the order of the code, as read against numpy 2.4.3's source:
 * timedelta's divisions, float16's `spacing` and `nextafter`, and the integers' divisions. tests/numerics/test_float_errors.py
 * holds these against native numpy. A build with another number of calls gets the commonest flag for all.
 */
const MEANINGS = [
  "ddiddiid",
  "ioo",
  "od".repeat(12) + "d".repeat(12),
  "d".repeat(8) + "ddod".repeat(4),
].join("");
/** @type {Record<string, number>} */
const FLAG_OF = { d: DIVIDE, i: INVALID, o: OVERFLOW };

/** The bytes of code that a function for the flags has before it calls another. */
const LONGEST_OPENING = 40;

/** @param {number} value from -64 to 63 */
const constant = (value) => [CONSTANT, value & 0x7f];
/** @param {number} index */
const call = (index) => [CALL, ...leb(index)];

/** The only place at which the code has `bytes`. @param {WasmFile} file @param {number[]} bytes */
function onlyPlace(file, bytes) {
  const places = occurrences(file.section(CODE), bytes);
  if (places.length !== 1) throw new Error(`${places.length} places match where one should`);
  return places[0];
}

/**
 * Makes a function return what `fetestexcept` says. All that it did up to `end` is bypassed, since it began by making
 * room on C's stack, which it would now never give back.
 * @param {WasmFile} file @param {number} end a place in its first lines @param {number[]} argument
 * @returns {number} the function's index
 */
function returnFlags(file, end, argument) {
  const { index, start } = file.functionAt(end);
  if (end - start > LONGEST_OPENING) throw new Error("its functions for the flags have been merged into others");
  file.section(CODE).fill(NOP, start, end).set([...argument, ...call(file.importedFunction("fetestexcept")), RETURN], start);
  return index;
}

/** The end of the only call of `fetestexcept`, whose result is dropped. @param {WasmFile} file */
function endOfTest(file) {
  const test = [...constant(0), ...call(file.importedFunction("fetestexcept")), DROP];
  return onlyPlace(file, test) + test.length;
}

/** numpy.linalg only ever clears the flags, and only ever raises "invalid". @param {WasmFile} file */
export function patchLinearAlgebra(file) {
  returnFlags(file, endOfTest(file), constant(CLEAR));
  const raise = call(file.importedFunction("feraiseexcept"));
  file.section(CODE).set(constant(INVALID), onlyPlace(file, [...constant(0), ...raise, DROP]));
}

/** @param {WasmFile} file */
export function patchCore(file) {
  const getFlags = returnFlags(file, endOfTest(file), [LOCAL_GET, 0]);
  // The functions that drop its result are those that clear the flags. One that only reads them was merged with these.
  const dropping = [...call(getFlags), DROP];
  for (const place of occurrences(file.section(CODE), dropping)) returnFlags(file, place + dropping.length, constant(CLEAR));

  const raise = call(file.importedFunction("feraiseexcept"));
  const merged = file.functionAt(onlyPlace(file, [...constant(0), ...raise, DROP, END]));
  const callers = occurrences(file.section(CODE), call(merged.index));
  if (callers.length !== MEANINGS.length) return file.section(CODE).set(constant(DIVIDE), merged.start);

  // A function for each flag. Its index takes as many bytes as the merged one's, so that no call moves.
  const letters = Object.keys(FLAG_OF);
  const first = file.functionCount();
  callers.forEach((place, at) => file.section(CODE).set(call(first + letters.indexOf(MEANINGS[at])), place));
  const bodies = letters.map((letter) => [0, ...constant(FLAG_OF[letter]), ...raise, DROP, END]);
  file.append(FUNCTIONS, letters.map(() => leb(file.typeOf(merged.index))));
  file.append(CODE, bodies.map((body) => [body.length, ...body]));
}
