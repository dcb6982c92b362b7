// Describes matrices in WebAssembly's memory to the native kernels (the Rust code in src/guest/kernels/), for blas.js
// and loops.js.
//
// A kernel that returns false has changed nothing, and its caller then falls back on the library's WebAssembly code.

import { ops } from "../../runtime/ops.js";

/**
 * A matrix's address, its rows and columns, the bytes to the next row and to the next column, and the part that counts.
 * @typedef {[number, number, number, number, number, number]} Matrix
 */

/** The parts of a matrix that can count. A strict triangle has no diagonal, and a unit triangle has ones there. */
export const [ALL, LOWER, UPPER, STRICT_LOWER, STRICT_UPPER, UNIT_LOWER, UNIT_UPPER] = [0, 1, 2, 3, 4, 5, 6];
const TRANSPOSED_PART = [ALL, UPPER, LOWER, STRICT_UPPER, STRICT_LOWER, UNIT_UPPER, UNIT_LOWER];

/** The fewest multiplications for which a native kernel repays the cost of calling it. */
export const MIN_NATIVE_MULTIPLICATIONS = 1024;

/** The arguments of a kernel's call. The buffer is used again for each call. */
const description = new Float64Array(21);
const [PRODUCT_DESCRIPTION, SOLVE_DESCRIPTION] = [21, 14].map(
  (length) => new Uint8Array(description.buffer, 0, 8 * length),
);

/** @param {Matrix} matrix @returns {Matrix} */
export const transposed = (matrix) => [
  matrix[0],
  matrix[2],
  matrix[1],
  matrix[4],
  matrix[3],
  TRANSPOSED_PART[matrix[5]],
];

/** @param {Matrix} matrix @param {number} start the matrix's index in the description */
function writeMatrix(matrix, start) {
  for (let index = 0; index < 6; index++) description[start + index] = matrix[index];
}

/** The floating-point flags that the last product raised, as opposed to the JavaScript around it. */
export let lastFlags = 0;

/**
 * `out = alpha * left * right + beta * out`
 * @param {Uint8Array} heap @param {number} itemBytes the bytes in an item @param {number} alpha
 * @param {Matrix} left @param {Matrix} right @param {number} beta @param {Matrix} out
 */
export function multiply(heap, itemBytes, alpha, left, right, beta, out) {
  description[0] = itemBytes;
  description[1] = alpha;
  description[2] = beta;
  writeMatrix(out, 3);
  writeMatrix(left, 9);
  writeMatrix(right, 15);
  ops.op_take_float_flags();
  const isDone = ops.op_multiply(heap, PRODUCT_DESCRIPTION);
  lastFlags = ops.op_take_float_flags();
  return isDone;
}

/**
 * `out = alpha * inverse(triangle) * out`
 * @param {Uint8Array} heap @param {number} itemBytes @param {number} alpha @param {Matrix} triangle @param {Matrix} out
 */
export function solve(heap, itemBytes, alpha, triangle, out) {
  description[0] = itemBytes;
  description[1] = alpha;
  writeMatrix(out, 2);
  writeMatrix(triangle, 8);
  return ops.op_solve(heap, SOLVE_DESCRIPTION);
}
