// Inner loops for the ufuncs whose C, as compiled for WebAssembly, leaves the wrong floating-point flags
// (js/numpy/float_flags.js). python/_sandbox/repairs/float_errors.py installs them.
//
// The compiler assumes that nobody reads the flags. So it works out some divisions by zero ahead, which loses a flag,
// and it computes both arms of some conditions, which sets a flag for a value that is thrown away.

import { DIVIDE, INVALID, OVERFLOW, raiseFlags, takeFlags } from "./float_flags.js";
import { replayable } from "../wasm/function_table.js";

/** By ufunc, the input at which it divides by zero and sets no flag. @type {Record<string, number>} */
const POLES = { log10: 0, log1p: -1 };
const ERROR_FLAGS = DIVIDE | OVERFLOW | INVALID;

/**
 * One operand of a loop. A complex number is two `parts`.
 * @typedef {object} Operand
 * @property {Float32Array | Float64Array} heap
 * @property {number} start @property {number} stride @property {number} length @property {number} parts
 */

/** @param {Operand} operand @param {number} value */
function contains({ heap, start, stride, length }, value) {
  // V8 searches with vector instructions.
  if (stride === 1) return heap.subarray(start, start + length).includes(value);
  for (let at = start, remaining = length; remaining > 0; at += stride, remaining--) {
    if (heap[at] === value) return true;
  }
  return false;
}

/** Counts the items of the operands that are NaN, and those that are infinite. @param {Operand[]} operands */
function countNonFinite(operands) {
  let [nans, infinities] = [0, 0];
  for (const { heap, start, stride, length, parts } of operands) {
    for (let at = start, remaining = length; remaining > 0; at += stride, remaining--) {
      const magnitude = parts === 1 ? Math.abs(heap[at]) : Math.max(Math.abs(heap[at]), Math.abs(heap[at + 1]));
      if (magnitude === Infinity) infinities++;
      else if (magnitude !== magnitude) nans++;
    }
  }
  return { nans, infinities };
}

/** Returns this file's members of Python's `host.js`. @param {import("../types.js").Module} module */
export function setUpFloatLoops(module) {
  /**
   * @param {string} typeCode numpy's code for the type: "f" or "d", or in capitals a pair of those
   * @param {number} index among the operands @param {number} args @param {number} sizes @param {number} steps
   * @returns {Operand}
   */
  function operandOf(typeCode, index, args, sizes, steps) {
    const { HEAP32 } = module;
    const heap = "fF".includes(typeCode) ? module.HEAPF32 : module.HEAPF64;
    const start = (HEAP32[(args >>> 2) + index] >>> 0) / heap.BYTES_PER_ELEMENT;
    const stride = HEAP32[(steps >>> 2) + index] / heap.BYTES_PER_ELEMENT;
    return { heap, start, stride, length: HEAP32[sizes >>> 2], parts: "FD".includes(typeCode) ? 2 : 1 };
  }

  /**
   * Wraps a ufunc's inner loop so that it leaves the flags that it would on a desktop.
   * @param {string} name
   * @param {string} typeCode
   * @param {number} arity how many inputs the ufunc has
   * @param {number} original a C function pointer
   * @returns {number} the function pointer to use instead
   */
  function correctFlags(name, typeCode, arity, original) {
    const numpyLoop = module.wasmTable.get(original);
    const inputIndices = [0, 1].slice(0, arity);
    /** @param {number} args @param {number} sizes @param {number} steps @param {number} data */
    const corrected = (args, sizes, steps, data) => {
      const before = takeFlags();
      const inputs = inputIndices.map((index) => operandOf(typeCode, index, args, sizes, steps));
      const output = operandOf(typeCode, arity, args, sizes, steps);
      const divides = name in POLES && contains(inputs[0], POLES[name]);
      const overwritten = inputs.some((input) => input.start === output.start) ? countNonFinite(inputs) : null;
      takeFlags();
      numpyLoop(args, sizes, steps, data);
      let flags = takeFlags();
      if (flags & ERROR_FLAGS && !(name in POLES)) {
        // A real error leaves a NaN or an infinity where the inputs had none.
        const inOutput = countNonFinite([output]);
        const inInputs = inOutput.nans + inOutput.infinities > 0 ? (overwritten ?? countNonFinite(inputs)) : inOutput;
        if (inOutput.nans <= inInputs.nans) flags &= ~INVALID;
        if (inOutput.infinities <= inInputs.infinities) flags &= ~(DIVIDE | OVERFLOW);
      }
      takeFlags();
      raiseFlags(before | flags | (divides ? DIVIDE : 0));
    };
    return module.addFunction(corrected, "viiii");
  }

  return { correctFlags: replayable("correctFlags", correctFlags) };
}
