// Which of the floating-point flags that a product raised are its operands' doing. A kernel's vectors are padded with
// whatever its buffers last held, and that may raise any flag. So may the JavaScript around numpy's own loop.

import { INVALID, OVERFLOW, UNDERFLOW } from "../float_flags.js";

/** @typedef {import("./matrices.js").Matrix} Matrix */

/** By the bytes in an item. @type {Record<number, number>} */
const SMALLEST_NORMAL = { 4: 2 ** -126, 8: 2 ** -1022 };

/** @param {Float32Array | Float64Array} heap @param {Matrix} matrix */
function survey(heap, [address, rows, columns, rowStride, columnStride]) {
  let [hasNan, hasInfinity, smallest] = [false, false, Infinity];
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      const size = Math.abs(heap[(address + row * rowStride + column * columnStride) / heap.BYTES_PER_ELEMENT]);
      hasNan ||= Number.isNaN(size);
      hasInfinity ||= size === Infinity;
      if (size > 0 && size < smallest) smallest = size;
    }
  }
  return { hasNan, hasInfinity, smallest };
}

/**
 * @param {number} flags as raised by `out = left * right` @param {Float32Array | Float64Array} heap
 * @param {Matrix} left @param {Matrix} right @param {Matrix} out
 */
export function confirmed(flags, heap, left, right, out) {
  let possible = 0;
  if (flags & (INVALID | OVERFLOW)) {
    const { hasNan, hasInfinity } = survey(heap, out);
    possible |= (hasNan ? INVALID : 0) | (hasNan || hasInfinity ? OVERFLOW : 0);
  }
  if (flags & UNDERFLOW && survey(heap, left).smallest * survey(heap, right).smallest < SMALLEST_NORMAL[heap.BYTES_PER_ELEMENT]) {
    possible |= UNDERFLOW;
  }
  return flags & possible;
}
