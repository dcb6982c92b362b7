// Adds up in float64 the long sums of float32 and complex64 that no native kernel takes. loops.js, blas_patch.js and
// python/_sandbox/repairs/kernels.py put these functions in place.
//
// numpy's and OpenBLAS's portable C adds each term to one float32, which is off by a percent after a million terms. A
// desktop's BLAS keeps dozens of partial sums.

import { preservingFlags } from "../float_flags.js";
import { replayable } from "../../wasm/function_table.js";

/** @typedef {import("./matrices.js").Matrix} Matrix */

/** The fewest terms that are added up here. */
export const MIN_WIDE_SUM_TERMS = 4096;
const [REAL_BYTES, COMPLEX_BYTES] = [4, 8];

/** @type {import("../../types.js").Module} */
let module;

/**
 * A dot product, which returns the real part and any imaginary part. Each vector is an address, and the bytes to its
 * next item.
 * @typedef {(length: number, x: number, xStride: number, y: number, yStride: number) => number[]} Dot
 */

/** @type {Dot} */
function realDot(length, x, xStride, y, yStride) {
  const heap = module.HEAPF32;
  let sum = 0;
  for (
    let i = x >>> 2, j = y >>> 2, remaining = length;
    remaining > 0;
    i += xStride >> 2, j += yStride >> 2, remaining--
  )
    sum += heap[i] * heap[j];
  return [sum];
}

/** @param {number} sign -1 to take the conjugate of the first vector, and otherwise 1 @returns {Dot} */
const complexDot = (sign) => (length, x, xStride, y, yStride) => {
  const heap = module.HEAPF32;
  let [real, imaginary] = [0, 0];
  for (
    let i = x >>> 2, j = y >>> 2, remaining = length;
    remaining > 0;
    i += xStride >> 2, j += yStride >> 2, remaining--
  ) {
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
  for (let i = x >>> 2, remaining = length; remaining > 0; i += stride >> 2, remaining--) sum += Math.abs(heap[i]);
  return sum;
}

/**
 * @param {number[]} parts of a real or a complex number
 * @param {number} address
 * @returns {boolean} whether it is finite in float32
 */
function store(parts, address) {
  module.HEAPF32.set(parts, address >>> 2);
  return parts.every((part) => Number.isFinite(Math.fround(part)));
}

/**
 * `out = left * right` in complex64. Returns false if an item is not finite: numpy's own loop then raises the right
 * flags.
 * @param {Matrix} left
 * @param {Matrix} right
 * @param {Matrix} out
 * @param {boolean} conjugates whether `left` is conjugated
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

/**
 * Wraps a type's dot product, so that long sums are added up in float64.
 * @param {string} typeCode numpy's code for the type: "f" or "F"
 * @param {number} original the type's `dotfunc`
 * @returns {number} the function pointer to use instead
 */
function widenDot(typeCode, original) {
  const [numpyDot, dot] = [module.wasmTable.get(original), typeCode === "f" ? realDot : plainDot];
  const wide = preservingFlags((x, xStride, y, yStride, out, length) =>
    store(dot(length, x, xStride, y, yStride), out),
  );
  /** @type {(...parameters: number[]) => void} */
  const wrapper = (x, xStride, y, yStride, out, length, array) => {
    // For a sum that is not finite, numpy's own loop raises the right flags.
    if (length < MIN_WIDE_SUM_TERMS || !wide(x, xStride, y, yStride, out, length)) {
      numpyDot(x, xStride, y, yStride, out, length, array);
    }
  };
  return module.addFunction(wrapper, "viiiiiii");
}

/** @param {Dot} dot @returns {(...parameters: number[]) => unknown} */
const intoPointer = (dot) => (out, n, x, incx, y, incy) =>
  store(dot(n, x, COMPLEX_BYTES * incx, y, COMPLEX_BYTES * incy), out);
/** @param {number} n @param {number} x @param {number} stride in bytes */
const sumOfSquares = (n, x, stride) => realDot(n, x, stride, x, stride)[0];

/**
 * OpenBLAS's kernel for `y += alpha * A * x` in complex64, where `A` has `m` rows and `n` columns.
 * @param {Dot} dot
 * @param {boolean} transposes whether `A` is transposed first
 * @returns {(...parameters: number[]) => number}
 */
const addProduct = (dot, transposes) => (m, n, _unused, alphaReal, alphaImaginary, a, lda, x, incx, y, incy) => {
  const [heap, columnStride] = [module.HEAPF32, COMPLEX_BYTES * lda];
  const [sums, terms, toNextSum, toNextTerm] = transposes
    ? [n, m, columnStride, COMPLEX_BYTES]
    : [m, n, COMPLEX_BYTES, columnStride];
  for (let index = 0; index < sums; index++) {
    const [real, imaginary] = dot(terms, a + index * toNextSum, toNextTerm, x, COMPLEX_BYTES * incx);
    const at = (y + index * COMPLEX_BYTES * incy) >>> 2;
    heap[at] += alphaReal * real - alphaImaginary * imaginary;
    heap[at + 1] += alphaReal * imaginary + alphaImaginary * real;
  }
  return 0;
};

/**
 * OpenBLAS's kernels, by name. `length` is the index of the parameter that counts the terms, and `slot` is where `run`
 * is in the table.
 * @type {Record<string, { signature: string, length: number, run: (...parameters: number[]) => unknown, slot?: number
 *   }>}
 */
export const SUMS = {
  sdot_k: {
    signature: "fiiiii",
    length: 0,
    run: (n, x, incx, y, incy) => realDot(n, x, REAL_BYTES * incx, y, REAL_BYTES * incy)[0],
  },
  cdotu_k: { signature: "viiiiii", length: 1, run: intoPointer(plainDot) },
  cdotc_k: { signature: "viiiiii", length: 1, run: intoPointer(conjugateDot) },
  cgemv_n: { signature: "iiiiffiiiiiii", length: 1, run: addProduct(plainDot, false) },
  cgemv_t: { signature: "iiiiffiiiiiii", length: 0, run: addProduct(plainDot, true) },
  cgemv_c: { signature: "iiiiffiiiiiii", length: 0, run: addProduct(conjugateDot, true) },
  snrm2_k: { signature: "fiii", length: 0, run: (n, x, incx) => Math.sqrt(sumOfSquares(n, x, REAL_BYTES * incx)) },
  cnrm2_k: {
    signature: "fiii",
    length: 0,
    run: (n, x, incx) =>
      Math.sqrt(sumOfSquares(n, x, COMPLEX_BYTES * incx) + sumOfSquares(n, x + REAL_BYTES, COMPLEX_BYTES * incx)),
  },
  // BLAS defines `sasum` and `casum` as 0 unless the increment is positive.
  sasum_k: { signature: "fiii", length: 0, run: (n, x, incx) => (incx > 0 ? absoluteSum(n, x, REAL_BYTES * incx) : 0) },
  casum_k: {
    signature: "fiii",
    length: 0,
    run: (n, x, incx) =>
      incx > 0 ? absoluteSum(n, x, COMPLEX_BYTES * incx) + absoluteSum(n, x + REAL_BYTES, COMPLEX_BYTES * incx) : 0,
  },
};

/**
 * Returns `addSums`, which puts {@link SUMS} in the table for the base image, and `widenDot` for Python's `host.js`.
 * @param {import("../../types.js").Module} emscriptenModule
 */
export function setUpSums(emscriptenModule) {
  module = emscriptenModule;
  function addSums() {
    for (const sum of Object.values(SUMS)) sum.slot = module.addFunction(sum.run, sum.signature);
  }
  return { addSums: replayable("addSums", addSums), widenDot: replayable("widenDot", widenDot) };
}
