// BLAS's routines for float32 and float64, made of the native kernels (the Rust code in src/guest/kernels/).
// js/numpy/kernels/blas_patch.js has libraries call them. Parameters have BLAS's own names.
//
// LAPACK above them stays as it is, so its pivots, signs and errors are those of a desktop.

import { replayable } from "../../wasm/function_table.js";
import {
  ALL, LOWER, multiply, solve, STRICT_LOWER, STRICT_UPPER, transposed, UNIT_LOWER, UNIT_UPPER, UPPER,
} from "./matrices.js";

/** @typedef {import("./matrices.js").Matrix} Matrix */

/** No routine has more parameters. Each is a pointer, as in Fortran. */
export const MAX_PARAMETERS = 13;

/** @type {import("../../types.js").Module} */
let module;
/** The bytes in an item, during a call. */
let itemBytes = 8;
/** Whether the call's arguments are as BLAS allows, so far. If not, the library's own routine reports the error. */
let isValid = true;

/** @param {number} pointer */
const integer = (pointer) => module.HEAP32[pointer >>> 2];
/** @param {number} pointer */
const real = (pointer) => (itemBytes === 8 ? module.HEAPF64[pointer >>> 3] : module.HEAPF32[pointer >>> 2]);

/**
 * Returns whether the option letter at `pointer` is the first of `letters`. A letter that is none of them makes the
 * call invalid.
 * @param {number} pointer
 * @param {string} letters
 */
function isFirstOption(pointer, letters) {
  const index = letters.indexOf(String.fromCharCode(module.HEAPU8[pointer >>> 0] & ~0x20));
  isValid &&= index >= 0;
  return index === 0;
}

/**
 * @param {number} address
 * @param {number} rows
 * @param {number} columns
 * @param {number} leadingDimension a pointer
 * @returns {Matrix}
 */
function matrix(address, rows, columns, leadingDimension, part = ALL) {
  isValid &&= integer(leadingDimension) >= rows;
  return [address >>> 0, rows, columns, itemBytes, itemBytes * integer(leadingDimension), part];
}

/**
 * Describes a matrix that has this shape after it is transposed, if `trans` asks for that.
 * @param {number} trans
 * @param {number} address
 * @param {number} rows
 * @param {number} columns
 * @param {number} leadingDimension
 */
const operand = (trans, address, rows, columns, leadingDimension, part = ALL) =>
  isFirstOption(trans, "NTC")
    ? matrix(address, rows, columns, leadingDimension, part)
    : transposed(matrix(address, columns, rows, leadingDimension, part));

/**
 * Describes a vector as a matrix of one column.
 * @param {number} address
 * @param {number} length
 * @param {number} increment a pointer
 * @returns {Matrix}
 */
function vector(address, length, increment) {
  const stride = itemBytes * integer(increment);
  isValid &&= stride !== 0;
  return [(address >>> 0) - Math.min(stride, 0) * (length - 1), length, 1, stride, 0, ALL];
}

/** @param {number} uplo */
const storedHalf = (uplo) => (isFirstOption(uplo, "LU") ? LOWER : UPPER);
/** @param {number} uplo @param {number} diag */
const triangle = (uplo, diag) =>
  isFirstOption(diag, "NU") ? storedHalf(uplo) : isFirstOption(uplo, "LU") ? UNIT_LOWER : UNIT_UPPER;

/**
 * Computes `out = alpha * left * right + beta * out`, and returns whether it did. With an `alpha` of 0, BLAS does not
 * look at the factors, even if they hold NaN. That case is left to the library.
 * @param {number} alpha
 * @param {Matrix} left
 * @param {Matrix} right
 * @param {number} beta
 * @param {Matrix} out
 */
const product = (alpha, left, right, beta, out) =>
  isValid && alpha !== 0 && multiply(module.HEAPU8, itemBytes, alpha, left, right, beta, out);

/** @param {number} alpha @param {Matrix} factor @param {Matrix} out */
const solveTriangular = (alpha, factor, out) =>
  isValid && alpha !== 0 && solve(module.HEAPU8, itemBytes, alpha, factor, out);

/**
 * Checks the second step of a routine. The first step has changed the output, so the library's own routine can no
 * longer take over.
 * @param {boolean} isDone
 */
function throwUnlessDone(isDone) {
  if (!isDone) throw new RangeError("Array buffer allocation failed");
  return true;
}

/**
 * @param {number} alpha
 * @param {Matrix} stored half of a symmetric matrix
 * @param {Matrix} right
 * @param {number} beta
 * @param {Matrix} out
 */
function symmetricProduct(alpha, stored, right, beta, out) {
  const rest = transposed(stored);
  rest[5] = stored[5] === LOWER ? STRICT_UPPER : STRICT_LOWER;
  return product(alpha, stored, right, beta, out) && throwUnlessDone(product(alpha, rest, right, 1, out));
}

/** @param {number} alpha @param {Matrix} first @param {Matrix} second @param {number} beta @param {Matrix} out */
const productBothWays = (alpha, first, second, beta, out) =>
  product(alpha, first, transposed(second), beta, out) &&
  throwUnlessDone(product(alpha, second, transposed(first), 1, out));

/**
 * The triangle and the block of `trmm` and `trsm`, turned so that the triangle is on the left.
 * @param {number[]} parameters @returns {[number, Matrix, Matrix]} with `alpha` first
 */
function triangleAndBlock([side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb]) {
  const [isLeft, block] = [isFirstOption(side, "LR"), matrix(b, integer(m), integer(n), ldb)];
  const order = integer(isLeft ? m : n);
  const factor = operand(trans, a, order, order, lda, triangle(uplo, diag));
  return isLeft ? [real(alpha), factor, block] : [real(alpha), transposed(factor), transposed(block)];
}

/**
 * The routines, by the name that follows `s` or `d`. A call's amount of work is the product of the parameters whose
 * indices are in `sizes`. `run` returns false if it has done nothing.
 * @type {Record<string, { parameters: number, sizes: number[], run: (parameters: number[]) => boolean }>}
 */
export const ROUTINES = {
  gemm: {
    parameters: 13,
    sizes: [2, 3, 4],
    run([transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc]) {
      const [left, right] = [
        operand(transa, a, integer(m), integer(k), lda),
        operand(transb, b, integer(k), integer(n), ldb),
      ];
      return product(real(alpha), left, right, real(beta), matrix(c, integer(m), integer(n), ldc));
    },
  },
  gemv: {
    parameters: 11,
    sizes: [1, 2],
    run([trans, m, n, alpha, a, lda, x, incx, beta, y, incy]) {
      const [rows, columns] = isFirstOption(trans, "NTC") ? [integer(m), integer(n)] : [integer(n), integer(m)];
      return product(
        real(alpha),
        operand(trans, a, rows, columns, lda),
        vector(x, columns, incx),
        real(beta),
        vector(y, rows, incy),
      );
    },
  },
  ger: {
    parameters: 9,
    sizes: [0, 1],
    run: ([m, n, alpha, x, incx, y, incy, a, lda]) =>
      product(
        real(alpha),
        vector(x, integer(m), incx),
        transposed(vector(y, integer(n), incy)),
        1,
        matrix(a, integer(m), integer(n), lda),
      ),
  },
  symm: {
    parameters: 12,
    sizes: [2, 3],
    run([side, uplo, m, n, alpha, a, lda, b, ldb, beta, c, ldc]) {
      const [isLeft, blocks] = [
        isFirstOption(side, "LR"),
        [matrix(b, integer(m), integer(n), ldb), matrix(c, integer(m), integer(n), ldc)],
      ];
      const [right, out] = isLeft ? blocks : blocks.map(transposed);
      return symmetricProduct(real(alpha), matrix(a, out[1], out[1], lda, storedHalf(uplo)), right, real(beta), out);
    },
  },
  symv: {
    parameters: 10,
    sizes: [1, 1],
    run([uplo, n, alpha, a, lda, x, incx, beta, y, incy]) {
      const stored = matrix(a, integer(n), integer(n), lda, storedHalf(uplo));
      return symmetricProduct(
        real(alpha),
        stored,
        vector(x, integer(n), incx),
        real(beta),
        vector(y, integer(n), incy),
      );
    },
  },
  syrk: {
    parameters: 10,
    sizes: [2, 2, 3],
    run([uplo, trans, n, k, alpha, a, lda, beta, c, ldc]) {
      const factor = operand(trans, a, integer(n), integer(k), lda);
      return product(
        real(alpha),
        factor,
        transposed(factor),
        real(beta),
        matrix(c, integer(n), integer(n), ldc, storedHalf(uplo)),
      );
    },
  },
  syr2k: {
    parameters: 12,
    sizes: [2, 2, 3],
    run([uplo, trans, n, k, alpha, a, lda, b, ldb, beta, c, ldc]) {
      const [first, second] = [
        operand(trans, a, integer(n), integer(k), lda),
        operand(trans, b, integer(n), integer(k), ldb),
      ];
      return productBothWays(
        real(alpha),
        first,
        second,
        real(beta),
        matrix(c, integer(n), integer(n), ldc, storedHalf(uplo)),
      );
    },
  },
  trmm: {
    parameters: 11,
    sizes: [4, 5],
    run(parameters) {
      const [alpha, factor, block] = triangleAndBlock(parameters);
      return product(alpha, factor, block, 0, block);
    },
  },
  trsm: { parameters: 11, sizes: [4, 5], run: (parameters) => solveTriangular(...triangleAndBlock(parameters)) },
};

const RUNS = Object.values(ROUTINES).map(({ run }) => run);

/** The slot in the table of the function that patched libraries call. */
export let dispatchSlot = 0;

/**
 * Prepares the function that patched libraries call. That function takes a routine's index in {@link ROUTINES}, the
 * bytes in an item and the routine's parameters.
 * @param {import("../../types.js").Module} emscriptenModule
 * @returns {() => void} adds that function to the table; it is called once, for the base image, and each restore
 *   replays it
 */
export function setUpBlas(emscriptenModule) {
  module = emscriptenModule;
  /** @param {number} routine @param {number} bytes @param {number[]} parameters */
  function dispatch(routine, bytes, ...parameters) {
    [itemBytes, isValid] = [bytes, true];
    return Number(RUNS[routine](parameters));
  }
  return replayable(
    "addBlas",
    () => void (dispatchSlot = module.addFunction(dispatch, "i".repeat(MAX_PARAMETERS + 3))),
  );
}
