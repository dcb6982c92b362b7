// Describes matrices in WebAssembly's memory to the native kernels (src/guest/kernels/).
//
// A kernel that returns false has changed nothing, and its caller then takes WebAssembly's own way.

import { ops } from "../../runtime/ops.js";

/**
 * Its address, its rows and columns, the bytes to the next row and to the next column, and the part that counts.
 * @typedef {[number, number, number, number, number, number]} Matrix
 */

/** The parts. A strict triangle has no diagonal, and a unit triangle has ones there. */
export const [ALL, LOWER, UPPER, STRICT_LOWER, STRICT_UPPER, UNIT_LOWER, UNIT_UPPER] = [0, 1, 2, 3, 4, 5, 6];
const MIRRORED = [ALL, UPPER, LOWER, STRICT_UPPER, STRICT_LOWER, UNIT_UPPER, UNIT_LOWER];

/** The multiplications from which a kernel repays the way to it. */
export const WORTHWHILE = 1024;

const numbers = new Float64Array(21);
const [PRODUCT, SYSTEM] = [21, 14].map((length) => new Uint8Array(numbers.buffer, 0, 8 * length));

/** @param {Matrix} matrix @returns {Matrix} */
export const transposed = (matrix) => [matrix[0], matrix[2], matrix[1], matrix[4], matrix[3], MIRRORED[matrix[5]]];

/** @param {Matrix} matrix @param {number} at its place in the description */
function describe(matrix, at) {
  for (let index = 0; index < 6; index++) numbers[at + index] = matrix[index];
}

/** The floating-point flags that the last product raised, as opposed to the JavaScript around it. */
export let lastFlags = 0;

/**
 * `out = alpha * left * right + beta * out`
 * @param {Uint8Array} heap @param {number} width the bytes in an item @param {number} alpha
 * @param {Matrix} left @param {Matrix} right @param {number} beta @param {Matrix} out
 */
export function multiply(heap, width, alpha, left, right, beta, out) {
  numbers[0] = width;
  numbers[1] = alpha;
  numbers[2] = beta;
  describe(out, 3);
  describe(left, 9);
  describe(right, 15);
  ops.op_take_float_flags();
  const isDone = ops.op_multiply(heap, PRODUCT);
  lastFlags = ops.op_take_float_flags();
  return isDone;
}

/**
 * `out = alpha * inverse(triangle) * out`
 * @param {Uint8Array} heap @param {number} width @param {number} alpha @param {Matrix} triangle @param {Matrix} out
 */
export function solve(heap, width, alpha, triangle, out) {
  numbers[0] = width;
  numbers[1] = alpha;
  describe(out, 2);
  describe(triangle, 8);
  return ops.op_solve(heap, SYSTEM);
}
