// Inner loops for the ufuncs whose C, as compiled for WebAssembly, leaves the wrong flags (js/numpy/float_flags.js).
//
// The compiler assumes that nobody reads them. So it works out some divisions by zero ahead, which loses a flag, and it
// computes both arms of some conditions, which sets one for a value that is thrown away.

import { DIVIDE, INVALID, OVERFLOW, raiseFlags, takeFlags } from "./float_flags.js";
import { journalled } from "../wasm/function_table.js";

/** By ufunc, the input at which it divides by zero and sets no flag. @type {Record<string, number>} */
const POLES = { log10: 0, log1p: -1 };
const FAULTS = DIVIDE | OVERFLOW | INVALID;

/**
 * One operand of a loop. A complex number is two `parts`.
 * @typedef {object} Operand
 * @property {Float32Array | Float64Array} heap
 * @property {number} start @property {number} stride @property {number} length @property {number} parts
 */

/** @param {Operand} operand @param {number} value */
function holds({ heap, start, stride, length }, value) {
  // V8 searches with vector instructions.
  if (stride === 1) return heap.subarray(start, start + length).includes(value);
  for (let at = start, left = length; left > 0; at += stride, left--) if (heap[at] === value) return true;
  return false;
}

/** How many items of the operands are NaN, and how many infinite. @param {Operand[]} operands */
function tally(operands) {
  let [nans, infinities] = [0, 0];
  for (const { heap, start, stride, length, parts } of operands) {
    for (let at = start, left = length; left > 0; at += stride, left--) {
      const size = parts === 1 ? Math.abs(heap[at]) : Math.max(Math.abs(heap[at]), Math.abs(heap[at + 1]));
      if (size === Infinity) infinities++;
      else if (size !== size) nans++;
    }
  }
  return { nans, infinities };
}

/** @param {import("../types.js").Module} module */
export function serveFloatLoops(module) {
  /**
   * @param {string} code numpy's for the type: "f" or "d", or in capitals a pair of those
   * @param {number} place among the operands @param {number} args @param {number} sizes @param {number} steps
   * @returns {Operand}
   */
  function operandOf(code, place, args, sizes, steps) {
    const { HEAP32 } = module;
    const heap = "fF".includes(code) ? module.HEAPF32 : module.HEAPF64;
    const start = (HEAP32[(args >>> 2) + place] >>> 0) / heap.BYTES_PER_ELEMENT;
    const stride = HEAP32[(steps >>> 2) + place] / heap.BYTES_PER_ELEMENT;
    return { heap, start, stride, length: HEAP32[sizes >>> 2], parts: "FD".includes(code) ? 2 : 1 };
  }

  /**
   * @param {string} name @param {string} code @param {number} arity how many inputs the ufunc has
   * @param {number} original a C function pointer @returns {number} one to use instead
   */
  function correctFlags(name, code, arity, original) {
    const numpys = module.wasmTable.get(original);
    const places = [0, 1].slice(0, arity);
    /** @param {number} args @param {number} sizes @param {number} steps @param {number} data */
    const corrected = (args, sizes, steps, data) => {
      const before = takeFlags();
      const inputs = places.map((place) => operandOf(code, place, args, sizes, steps));
      const output = operandOf(code, arity, args, sizes, steps);
      const divides = name in POLES && holds(inputs[0], POLES[name]);
      const overwritten = inputs.some((input) => input.start === output.start) ? tally(inputs) : null;
      takeFlags();
      numpys(args, sizes, steps, data);
      let flags = takeFlags();
      if (flags & FAULTS && !(name in POLES)) {
        // A real fault leaves a NaN or an infinity where the inputs had none.
        const made = tally([output]);
        const given = made.nans + made.infinities > 0 ? (overwritten ?? tally(inputs)) : made;
        if (made.nans <= given.nans) flags &= ~INVALID;
        if (made.infinities <= given.infinities) flags &= ~(DIVIDE | OVERFLOW);
      }
      takeFlags();
      raiseFlags(before | flags | (divides ? DIVIDE : 0));
    };
    return module.addFunction(corrected, "viiii");
  }

  return { correctFlags: journalled("correctFlags", correctFlags) };
}
