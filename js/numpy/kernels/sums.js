// Long sums of float32 and complex64 that no native kernel takes, added up in float64.
//
// numpy's and OpenBLAS's portable C adds each term to one float32, which is off by a percent after a million terms.
// A desktop's BLAS keeps dozens of partial sums.

import { withoutFlags } from "../float_flags.js";
import { journalled } from "../../wasm/function_table.js";

/** @typedef {import("./matrices.js").Matrix} Matrix */

/** The fewest terms that are added up here. */
export const LONG_SUM = 4096;
const [REAL_WIDTH, COMPLEX_WIDTH] = [4, 8];

/** @type {import("../../types.js").Module} */
let module;

/** Each vector is an address, and the bytes to its next item. @typedef {(length: number, x: number, xStride: number, y: number, yStride: number) => number[]} Dot */

/** @type {Dot} */
function realDot(length, x, xStride, y, yStride) {
  const heap = module.HEAPF32;
  let sum = 0;
  for (let i = x >>> 2, j = y >>> 2, left = length; left > 0; i += xStride >> 2, j += yStride >> 2, left--) sum += heap[i] * heap[j];
  return [sum];
}

/** @param {number} sign -1 to take the conjugate of the first vector, and otherwise 1 @returns {Dot} */
const complexDot = (sign) => (length, x, xStride, y, yStride) => {
  const heap = module.HEAPF32;
  let [real, imaginary] = [0, 0];
  for (let i = x >>> 2, j = y >>> 2, left = length; left > 0; i += xStride >> 2, j += yStride >> 2, left--) {
    real += heap[i] * heap[j] - sign * heap[i + 1] * heap[j + 1];
    imaginary += heap[i] * heap[j + 1] + sign * heap[i + 1] * heap[j];
  }
  return [real, imaginary];
};
const [plainDot, conjugateDot] = [complexDot(1), complexDot(-1)];

/** @param {number} length @param {number} x @param {number} stride in bytes */
function absoluteSum(length, x, stride) {
  const heap = module.HEAPF32;
  let sum = 0;
  for (let i = x >>> 2, left = length; left > 0; i += stride >> 2, left--) sum += Math.abs(heap[i]);
  return sum;
}

/** @param {number[]} parts of a real or a complex number @param {number} address @returns {boolean} whether it is finite in float32 */
function store(parts, address) {
  module.HEAPF32.set(parts, address >>> 2);
  return parts.every((part) => Number.isFinite(Math.fround(part)));
}

/**
 * `out = left * right` in complex64. False if an item is not finite: numpy's own loop then raises the right flags.
 * @param {Matrix} left @param {Matrix} right @param {Matrix} out @param {boolean} conjugates whether `left` is conjugated
 */
export function multiplyComplex(left, right, out, conjugates) {
  const dot = conjugates ? conjugateDot : plainDot;
  for (let row = 0; row < out[1]; row++) {
    for (let column = 0; column < out[2]; column++) {
      const sum = dot(left[2], left[0] + row * left[3], left[4], right[0] + column * right[4], right[3]);
      if (!store(sum, out[0] + row * out[3] + column * out[4])) return false;
    }
  }
  return true;
}

/** @param {string} code numpy's for the type: "f" or "F" @param {number} original the type's `dotfunc` @returns {number} one to use instead */
function widenDot(code, original) {
  const [numpys, dot] = [module.wasmTable.get(original), code === "f" ? realDot : plainDot];
  const wide = withoutFlags((x, xStride, y, yStride, out, length) => store(dot(length, x, xStride, y, yStride), out));
  /** @type {(...parameters: number[]) => void} */
  const either = (x, xStride, y, yStride, out, length, array) => {
    // For a sum that is not finite, numpy's own loop raises the right flags.
    if (length < LONG_SUM || !wide(x, xStride, y, yStride, out, length)) numpys(x, xStride, y, yStride, out, length, array);
  };
  return module.addFunction(either, "viiiiiii");
}

/** @param {Dot} dot @returns {(...parameters: number[]) => unknown} */
const intoPointer = (dot) => (out, n, x, incx, y, incy) => store(dot(n, x, COMPLEX_WIDTH * incx, y, COMPLEX_WIDTH * incy), out);
/** @param {number} n @param {number} x @param {number} stride in bytes */
const sumOfSquares = (n, x, stride) => realDot(n, x, stride, x, stride)[0];

/**
 * OpenBLAS's kernel for `y += alpha * A * x` in complex64, where `A` has `m` rows and `n` columns.
 * @param {Dot} dot @param {boolean} transposes whether `A` is transposed first @returns {(...parameters: number[]) => number}
 */
const addProduct = (dot, transposes) => (m, n, _unused, alphaReal, alphaImaginary, a, lda, x, incx, y, incy) => {
  const [heap, pitch] = [module.HEAPF32, COMPLEX_WIDTH * lda];
  const [sums, terms, toNextSum, toNextTerm] = transposes ? [n, m, pitch, COMPLEX_WIDTH] : [m, n, COMPLEX_WIDTH, pitch];
  for (let index = 0; index < sums; index++) {
    const [real, imaginary] = dot(terms, a + index * toNextSum, toNextTerm, x, COMPLEX_WIDTH * incx);
    const at = (y + index * COMPLEX_WIDTH * incy) >>> 2;
    heap[at] += alphaReal * real - alphaImaginary * imaginary;
    heap[at + 1] += alphaReal * imaginary + alphaImaginary * real;
  }
  return 0;
};

/**
 * OpenBLAS's kernels, by name. `length` is the place of that parameter, and `slot` is where `run` is in the table.
 * @type {Record<string, { signature: string, length: number, run: (...parameters: number[]) => unknown, slot?: number }>}
 */
export const SUMS = {
  sdot_k: { signature: "fiiiii", length: 0, run: (n, x, incx, y, incy) => realDot(n, x, REAL_WIDTH * incx, y, REAL_WIDTH * incy)[0] },
  cdotu_k: { signature: "viiiiii", length: 1, run: intoPointer(plainDot) },
  cdotc_k: { signature: "viiiiii", length: 1, run: intoPointer(conjugateDot) },
  cgemv_n: { signature: "iiiiffiiiiiii", length: 1, run: addProduct(plainDot, false) },
  cgemv_t: { signature: "iiiiffiiiiiii", length: 0, run: addProduct(plainDot, true) },
  cgemv_c: { signature: "iiiiffiiiiiii", length: 0, run: addProduct(conjugateDot, true) },
  snrm2_k: { signature: "fiii", length: 0, run: (n, x, incx) => Math.sqrt(sumOfSquares(n, x, REAL_WIDTH * incx)) },
  cnrm2_k: {
    signature: "fiii",
    length: 0,
    run: (n, x, incx) => Math.sqrt(sumOfSquares(n, x, COMPLEX_WIDTH * incx) + sumOfSquares(n, x + REAL_WIDTH, COMPLEX_WIDTH * incx)),
  },
  // BLAS defines these two as 0 unless the increment is positive.
  sasum_k: { signature: "fiii", length: 0, run: (n, x, incx) => (incx > 0 ? absoluteSum(n, x, REAL_WIDTH * incx) : 0) },
  casum_k: {
    signature: "fiii",
    length: 0,
    run: (n, x, incx) => (incx > 0 ? absoluteSum(n, x, COMPLEX_WIDTH * incx) + absoluteSum(n, x + REAL_WIDTH, COMPLEX_WIDTH * incx) : 0),
  },
};

/** @param {import("../../types.js").Module} emscriptens */
export function serveSums(emscriptens) {
  module = emscriptens;
  function addSums() {
    for (const sum of Object.values(SUMS)) sum.slot = module.addFunction(sum.run, sum.signature);
  }
  return { addSums: journalled("addSums", addSums), widenDot: journalled("widenDot", widenDot) };
}
