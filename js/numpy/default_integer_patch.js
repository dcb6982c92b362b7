// Rewrites numpy's core library as it loads (js/image/library_patches.js), so that its default integer is int64, as on
// a desktop (docs/integers.md).
//
// numpy defines the default integer as `intp`, and its C has no other name for it. So each use that means "the default"
// is found by the instructions around it, as read against numpy 2.4.3's source. Uses that mean "a position" keep
// `intp`. All of this can go when Pyodide is built for wasm64.

import { CODE, leb, occurrences, signedLeb } from "../wasm/binary_format.js";

/** @typedef {import("../wasm/binary_format.js").WasmFile} WasmFile */

// WebAssembly's opcodes and immediates.
const [NOP, BLOCK, IF, END, BR] = [0x01, 0x02, 0x04, 0x0b, 0x0c];
const [BR_IF, CALL, SELECT, NO_RESULT] = [0x0d, 0x10, 0x1b, 0x40];
const [LOCAL_GET, LOCAL_SET, LOCAL_TEE, LOAD, STORE] = [0x20, 0x21, 0x22, 0x28, 0x36];
const [CONSTANT, IS_ZERO, EQUAL, ABOVE, SUBTRACT, AND, OR] = [0x41, 0x45, 0x46, 0x4b, 0x6b, 0x71, 0x72];
/** In a pattern, any byte. */
const ANY = -1;

/** numpy's numbers for C's types. The signed integers have odd numbers. */
const [UINT, LONG, ULONG, LONGLONG, ULONGLONG] = [6, 7, 8, 9, 10];
/** The offsets of `descr` in an array, and of `type_num` and `elsize` in a descriptor. */
const [DESCRIPTOR, TYPE_NUMBER, ITEM_SIZE] = [28, 16, 32];
const [FORCE_CAST, SAME_KIND_CASTING] = [0x10, 0x4000000];

/** @param {number} value is not negative */
const constant = (value) => [CONSTANT, ...signedLeb(value)];
/** @param {number} offset */
const load = (offset) => [LOAD, 2, ...leb(offset)];

/**
 * Finds the only offset at which the code matches `before`, `target` and `after` in a row. Throws unless there is
 * exactly one.
 * @param {Uint8Array} code
 * @param {number[]} before
 * @param {number[]} target has no ANY
 * @param {number[]} after
 * @returns {number} the offset of `target`
 */
function onlyMatch(code, before, target, after) {
  /** @param {number[]} pattern @param {number} start */
  const matches = (pattern, start) => pattern.every((byte, at) => byte === ANY || code[start + at] === byte);
  const offsets = occurrences(code, target).filter(
    (at) => matches(before, at - before.length) && matches(after, at + target.length),
  );
  if (offsets.length !== 1) throw new Error(`${offsets.length} places match where one should`);
  return offsets[0];
}

/** `discover_descriptor_from_pylong` gives the type of a Python integer in `np.array([1])`. @param {Uint8Array} code */
function patchDiscovery(code) {
  const choice = onlyMatch(code, [END], [...constant(LONG), ...constant(LONGLONG), LOCAL_GET], []);
  code.set(constant(LONGLONG), choice);
  // -1 has a branch of its own, since C also returns it for an error.
  const minusOne = onlyMatch(code.subarray(choice - 80, choice), [IS_ZERO, IF, NO_RESULT], constant(LONG), [LOCAL_SET]);
  code.set(constant(LONGLONG), choice - 80 + minusOne);
}

/**
 * `int_default_descriptor` gives the type of `np.add(1, 2)`. It is a function of two instructions.
 * @param {Uint8Array} code
 */
function patchWeakDefault(code) {
  const [size, noLocals] = [7, 0];
  code.set(constant(LONGLONG), onlyMatch(code, [size, noLocals], [...constant(LONG), CALL], [ANY, ANY, END]));
}

/** `_convert_from_type` gives the meaning of `dtype=int`. @param {Uint8Array} code */
function patchIntAsDtype(code) {
  const offset = onlyMatch(
    code,
    [LOCAL_GET, 0, EQUAL, IF, NO_RESULT],
    [...constant(LONG), CALL],
    [ANY, ANY, LOCAL_SET, ANY, BR],
  );
  code.set(constant(LONGLONG), offset);
}

/** `PyArray_ArangeObj` gives at least the default integer, whatever its bounds are. @param {Uint8Array} code */
function patchArange(code) {
  code.set(
    constant(LONGLONG),
    onlyMatch(code, [END, LOCAL_GET, 0], [...constant(LONG), CALL], [ANY, ANY, LOCAL_TEE, ANY, CALL]),
  );
}

/**
 * `try_trivial_scalar_call`, the shortcut for `np.abs(-1)`, stores a Python integer as `intp`. The patch makes its test
 * for a Python integer always fail.
 * @param {WasmFile} file
 */
function patchScalarShortcut(file) {
  const code = file.section(CODE);
  const end = onlyMatch(code, [STORE, 2, ANY, ANY], [...constant(LONG), CALL], [ANY, ANY, LOCAL_SET, ANY, BR]);
  const test = onlyMatch(code.subarray(end - 80, end), [LOCAL_GET, ANY], [EQUAL, IF, NO_RESULT], []);
  // No type object is at the address 0.
  code.set(constant(0), end - 80 + test - 2);
}

/** `reducelike_promote_and_resolve` chooses the type in which narrow integers are summed. @param {Uint8Array} code */
function patchAccumulator(code) {
  const leadingCode = [
    ...constant(LONG), LOCAL_SET, ANY, BLOCK, NO_RESULT, LOCAL_GET, ANY, IS_ZERO, BR_IF, 0, LOCAL_GET, ANY,
  ];
  const isWide = [...load(ITEM_SIZE), ...constant(3), ABOVE];
  const keepsType = [IF, NO_RESULT, LOCAL_GET, ANY, LOCAL_SET, ANY, BR, 1, END];
  const offset = onlyMatch(code, leadingCode, isWide, keepsType);
  code.set(constant(LONGLONG), offset - leadingCode.length);
  code.set([...load(ITEM_SIZE), ...constant(7)], offset);

  // The rest of the block looks in a table for the accumulator with the same sign.
  const start = offset + isWide.length + keepsType.length;
  const [given, chosen] = [code[start - 6], code[start - 4]];
  const ending = [...load(0), LOCAL_SET, chosen];
  const length = onlyMatch(code.subarray(start, start + 40), [], ending, [END]) + ending.length;
  code.fill(NOP, start, start + length);
  code.set([...constant(ULONGLONG), LOCAL_GET, given, ...constant(1), AND, SUBTRACT, LOCAL_SET, chosen], start);
}

/**
 * Compiled code asks `PyArray_FromArray` for an array of `intp` or `long`. The patch has it cast what a desktop would
 * take there, and js/numpy/overflow.js makes that cast fail for a value that does not fit.
 * @param {WasmFile} file
 */
function patchConversion(file) {
  const [array, wanted, flags] = [0, 1, 2];
  const offset = onlyMatch(file.section(CODE), [LOCAL_GET, flags], [...constant(SAME_KIND_CASTING), AND, SELECT], []);
  /** @param {number} type */
  const isGiven = (type) => [LOCAL_GET, array, ...load(DESCRIPTOR), ...load(TYPE_NUMBER), ...constant(type), EQUAL];
  const prologue = [
    ...[LOCAL_GET, wanted, IF, NO_RESULT],
    ...[...isGiven(LONGLONG), ...isGiven(UINT), OR, ...isGiven(ULONG), OR],
    ...[LOCAL_GET, wanted, ...load(TYPE_NUMBER), ...constant(LONG), EQUAL, AND, IF, NO_RESULT],
    ...[LOCAL_GET, flags, ...constant(FORCE_CAST), OR, LOCAL_SET, flags],
    ...[END, END],
  ];
  file.prepend(new Map([[file.functionAt(offset).index, prologue]]));
}

/** @param {WasmFile} file */
export function patchDefaultInteger(file) {
  for (const patch of [patchDiscovery, patchWeakDefault, patchIntAsDtype, patchArange, patchAccumulator]) {
    patch(file.section(CODE));
  }
  patchScalarShortcut(file);
  patchConversion(file);
}
