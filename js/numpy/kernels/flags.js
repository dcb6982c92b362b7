// Decides, for loops.js, which of the floating-point flags that a matrix product raised are due to its operands. A
// native kernel's vectors are padded with whatever its buffers last held, and that may raise any flag. So may the
// JavaScript around numpy's own loop.

import { INVALID, OVERFLOW, UNDERFLOW } from "../float_flags.js";

/** @typedef {import("./matrices.js").Matrix} Matrix */

/** The smallest normal number, by the bytes in an item. @type {Record<number, number>} */
const SMALLEST_NORMAL = { 4: 2 ** -126, 8: 2 ** -1022 };

/** @param {Float32Array | Float64Array} heap @param {Matrix} matrix */
function scanValues(heap, [address, rows, columns, rowStride, columnStride]) {
  let [hasNan, hasInfinity, smallest] = [false, false, Infinity];
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      const magnitude = Math.abs(heap[(address + row * rowStride + column * columnStride) / heap.BYTES_PER_ELEMENT]);
      hasNan ||= Number.isNaN(magnitude);
      hasInfinity ||= magnitude === Infinity;
      if (magnitude > 0 && magnitude < smallest) smallest = magnitude;
    }
  }
  return { hasNan, hasInfinity, smallest };
}

/**
 * Returns those of `flags` that the matrices' values can explain.
 * @param {number} flags as raised by `out = left * right`
 * @param {Float32Array | Float64Array} heap
 * @param {Matrix} left
 * @param {Matrix} right
 * @param {Matrix} out
 */
export function confirmedFlags(flags, heap, left, right, out) {
  let possible = 0;
  if (flags & (INVALID | OVERFLOW)) {
    const { hasNan, hasInfinity } = scanValues(heap, out);
    possible |= (hasNan ? INVALID : 0) | (hasNan || hasInfinity ? OVERFLOW : 0);
  }
  if (
    flags & UNDERFLOW &&
    scanValues(heap, left).smallest * scanValues(heap, right).smallest < SMALLEST_NORMAL[heap.BYTES_PER_ELEMENT]
  ) {
    possible |= UNDERFLOW;
  }
  return flags & possible;
}
