// C functions for numpy (python/_sandbox/repairs/integers/overflow.py), mostly inner loops that note when 32-bit
// arithmetic wraps. Each loop gives the result that numpy's own would.
// Pointers and strides are in bytes, and the data is aligned.

import { withoutFlags } from "./float_flags.js";
import { journalled } from "./image/journal.js";
import { report } from "./wire.js";

/** @typedef {(heap: Int32Array, ...parameters: number[]) => boolean} Loop says whether it overflowed */

let noted = false;

/** Lets the next overflow be noted. A loop may run millions of times in a call. */
export function rearm() {
  noted = false;
}

/** @param {string} name */
function note(name) {
  if (noted) return;
  noted = true;
  const text =
    `32-bit integers overflowed in numpy's ${name}, so a result may be wrong. Some integers that have 64 bits ` +
    "on a desktop have 32 here: convert the operands with .astype(np.int64), or pass dtype=np.int64.";
  report({ type: "note", text });
}

/**
 * Does the arithmetic as well as the check, because in a reduction each result is the next operand.
 * @param {string} name @returns {Loop}
 */
function arithmetic(name) {
  const multiplies = name === "multiply";
  const sign = name === "subtract" ? -1 : 1;
  return (heap, args, sizes, steps) => {
    let [a, b, out] = [heap[args >>> 2], heap[(args >>> 2) + 1], heap[(args >>> 2) + 2]];
    const [aStep, bStep, outStep] = [heap[steps >>> 2], heap[(steps >>> 2) + 1], heap[(steps >>> 2) + 2]];
    let overflowed = false;
    for (let left = heap[sizes >>> 2]; left > 0; left--) {
      const x = heap[a >>> 2];
      const y = heap[b >>> 2];
      const wrapped = multiplies ? Math.imul(x, y) : (x + sign * y) | 0;
      if (wrapped !== (multiplies ? x * y : x + sign * y)) overflowed = true;
      heap[out >>> 2] = wrapped;
      a = (a + aStep) | 0;
      b = (b + bStep) | 0;
      out = (out + outStep) | 0;
    }
    return overflowed;
  };
}

/** @param {number} value */
const overflows = (value) => value >= 2 ** 31 || value < -(2 ** 31);

/** @param {number} x @param {number} y @returns {number} */
const gcd = (x, y) => (y ? gcd(y, x % y) : x);

/** @param {(x: number, y: number) => number} exact @returns {Loop} */
function elementwise(exact) {
  return (heap, args, sizes, steps) => {
    const [a, b] = heap.subarray(args >>> 2);
    const [aStep, bStep] = heap.subarray(steps >>> 2);
    for (let i = 0; i < heap[sizes >>> 2]; i++) {
      if (overflows(exact(heap[(a + i * aStep) >>> 2], heap[(b + i * bStep) >>> 2]))) return true;
    }
    return false;
  };
}

/** @type {Loop} */
function dot(heap, a, aStep, b, bStep, _out, size) {
  let sum = 0;
  for (let i = 0; i < size; i++) sum += heap[(a + i * aStep) >>> 2] * heap[(b + i * bStep) >>> 2];
  return overflows(sum);
}

/** @type {Loop} */
function matmul(heap, args, sizes, steps) {
  const [a, b] = heap.subarray(args >>> 2);
  const [matrices, rows, inner, columns] = heap.subarray(sizes >>> 2);
  const [aMatrix, bMatrix, , aRow, aInner, bInner, bColumn] = heap.subarray(steps >>> 2);
  for (let matrix = 0; matrix < matrices; matrix++) {
    for (let row = 0; row < rows; row++) {
      const left = a + matrix * aMatrix + row * aRow;
      for (let column = 0; column < columns; column++) {
        if (dot(heap, left, aInner, b + matrix * bMatrix + column * bColumn, bInner, 0, inner)) return true;
      }
    }
  }
  return false;
}

/** Unsigned addition wraps on purpose in hashes, so it is checked only where it sums an array. @type {Loop} */
function total(heap, args, sizes, steps) {
  const [a, b, out] = heap.subarray(args >>> 2);
  const [aStep, bStep] = heap.subarray(steps >>> 2);
  if (a !== out || aStep !== 0) return false;
  let sum = heap[a >>> 2] >>> 0;
  for (let i = 0; i < heap[sizes >>> 2]; i++) sum += heap[(b + i * bStep) >>> 2] >>> 0;
  return sum >= 2 ** 32;
}

/** These only look, before numpy's loop runs. @type {Record<string, Loop>} */
const CHECKS = {
  power: elementwise((x, y) => (y < 0 ? 0 : x ** y)),
  square: elementwise((x) => x * x),
  left_shift: elementwise((x, y) => x * 2 ** y),
  lcm: elementwise((x, y) => Math.abs((x / gcd(x, y)) * y)),
  matmul,
  dot,
  sum: total,
};

/** @param {import("./types.js").Module} module */
export function serveChecks(module) {
  const makers = {
    /** @param {string} name @param {number} original a C function pointer @returns {number} one to use instead */
    checkOverflow(name, original) {
      const loop = CHECKS[name] ?? arithmetic(name);
      const numpys = name in CHECKS ? module.wasmTable.get(original) : null;
      /** @param {number[]} parameters */
      const checked = (...parameters) => {
        if (loop(module.HEAP32, ...parameters)) note(name);
        numpys?.(...parameters);
      };
      return module.addFunction(withoutFlags(checked), name === "dot" ? "viiiiiii" : "viiii");
    },
    /**
     * @param {number} original a DType's `common_dtype` @param {number} other
     * @param {number} common is immortal, so it needs no new reference @returns {number} one to use instead
     */
    overridePromotion(original, other, common) {
      const numpys = module.wasmTable.get(original);
      return module.addFunction((self, given) => (given >>> 0 === other ? common | 0 : numpys(self, given)), "iii");
    },
  };
  return {
    noteOverflow: note,
    checkOverflow: journalled("checkOverflow", makers.checkOverflow),
    overridePromotion: journalled("overridePromotion", makers.overridePromotion),
  };
}
