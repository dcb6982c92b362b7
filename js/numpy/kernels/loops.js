// C functions for numpy's products and sorts that give large inputs to the native kernels (the Rust code in
// src/guest/kernels/). python/_sandbox/repairs/kernels.py installs them.

import { preservingFlags, raiseFlags, takeFlags } from "../float_flags.js";
import { replayable } from "../../wasm/function_table.js";
import { ops } from "../../runtime/ops.js";
import { confirmedFlags } from "./flags.js";
import { ALL, lastFlags, MIN_NATIVE_MULTIPLICATIONS, multiply } from "./matrices.js";
import { MIN_WIDE_SUM_TERMS, multiplyComplex } from "./sums.js";

/** @typedef {import("./matrices.js").Matrix} Matrix */
/** @typedef {{ sizes: number[], steps: number[] }} ProductLayout */

/** The fewest items that are sorted natively. */
const MIN_NATIVE_SORT_ITEMS = 256;

/**
 * Each ufunc as a product of matrices. `sizes` has the indices of its rows, inner dimension and columns among the
 * loop's sizes, and `steps` those of its three operands' strides among the loop's steps. A 0 stands for a dimension
 * that the ufunc lacks.
 * @type {Record<string, ProductLayout>}
 */
const PRODUCTS = {
  matmul: { sizes: [1, 2, 3], steps: [3, 4, 5, 6, 7, 8] },
  matvec: { sizes: [1, 2, 0], steps: [3, 4, 5, 0, 6, 0] },
  vecmat: { sizes: [0, 1, 2], steps: [0, 3, 4, 5, 0, 6] },
  vecdot: { sizes: [0, 1, 0], steps: [0, 3, 4, 0, 0, 0] },
};

/** Returns this file's members of Python's `host.js`. @param {import("../../types.js").Module} module */
export function setUpKernels(module) {
  /** @param {ProductLayout} layout @param {number} sizes @param {number} dimension */
  const sizeOf = (layout, sizes, dimension) =>
    layout.sizes[dimension] ? module.HEAP32[(sizes >>> 2) + layout.sizes[dimension]] : 1;

  /**
   * Yields the factors and the result of each product in a loop.
   * @param {ProductLayout} layout
   * @param {number} args
   * @param {number} sizes
   * @param {number} steps
   * @returns {Generator<[Matrix, Matrix, Matrix]>}
   */
  function* products(layout, args, sizes, steps) {
    const { HEAP32 } = module;
    const [rows, inner, columns] = [0, 1, 2].map((dimension) => sizeOf(layout, sizes, dimension));
    const strides = layout.steps.map((position) => position && HEAP32[(steps >>> 2) + position]);
    for (let index = 0; index < HEAP32[sizes >>> 2]; index++) {
      /** @param {number} position @param {number} height @param {number} width @returns {Matrix} */
      const operand = (position, height, width) => {
        const address = (HEAP32[(args >>> 2) + position] + index * HEAP32[(steps >>> 2) + position]) >>> 0;
        return [address, height, width, strides[2 * position], strides[2 * position + 1], ALL];
      };
      yield [operand(0, rows, inner), operand(1, inner, columns), operand(2, rows, columns)];
    }
  }

  /**
   * Wraps the inner loop of one of {@link PRODUCTS} for float32 or float64.
   * @param {string} name
   * @param {number} itemBytes
   * @param {number} original a C function pointer
   * @returns {number} the function pointer to use instead
   */
  function multiplyNatively(name, itemBytes, original) {
    const [numpyFunction, layout] = [module.wasmTable.get(original), PRODUCTS[name]];
    const items = () => (itemBytes === 8 ? module.HEAPF64 : module.HEAPF32);

    /**
     * @param {number} args @param {number} sizes @param {number} steps
     * @returns {number | null} the floating-point flags to report, or null if the kernel declined
     */
    function byKernel(args, sizes, steps) {
      let flags = 0;
      for (const [left, right, out] of products(layout, args, sizes, steps)) {
        if (!multiply(module.HEAPU8, itemBytes, 1, left, right, 0, out)) return null;
        flags |= confirmedFlags(lastFlags & ~flags, items(), left, right, out);
      }
      return flags;
    }

    /**
     * @param {number} args
     * @param {number} sizes
     * @param {number} steps
     * @param {number} data
     * @returns {number} the flags
     */
    function byNumpy(args, sizes, steps, data) {
      takeFlags();
      numpyFunction(args, sizes, steps, data);
      const raised = takeFlags();
      let flags = 0;
      if (raised) {
        for (const product of products(layout, args, sizes, steps)) {
          flags |= confirmedFlags(raised & ~flags, items(), ...product);
        }
      }
      return flags;
    }

    /** @param {number} args @param {number} sizes @param {number} steps @param {number} data */
    const loop = (args, sizes, steps, data) => {
      const before = takeFlags();
      const capped = (/** @type {number} */ dimension) =>
        Math.min(sizeOf(layout, sizes, dimension), MIN_NATIVE_MULTIPLICATIONS - 1);
      const isLarge = capped(0) * capped(1) * capped(2) >= MIN_NATIVE_MULTIPLICATIONS - 1;
      // numpy lets no output overlap an input, so its own loop can begin again.
      const flags = (isLarge ? byKernel(args, sizes, steps) : null) ?? byNumpy(args, sizes, steps, data);
      takeFlags();
      raiseFlags(before | flags);
    };
    return module.addFunction(loop, "viiii");
  }

  /**
   * Wraps the inner loop of one of {@link PRODUCTS}, so that long sums are added up in float64.
   * @param {string} name
   * @param {number} original the ufunc's loop for complex64
   * @returns {number} the function pointer to use instead
   */
  function widenComplexProduct(name, original) {
    const [numpyFunction, layout] = [module.wasmTable.get(original), PRODUCTS[name]];
    const conjugates = name === "vecdot" || name === "vecmat";
    const wide = preservingFlags((args, sizes, steps) => {
      for (const product of products(layout, args, sizes, steps)) {
        if (!multiplyComplex(...product, conjugates)) return false;
      }
      return true;
    });
    /** @param {number} args @param {number} sizes @param {number} steps @param {number} data */
    const loop = (args, sizes, steps, data) => {
      if (sizeOf(layout, sizes, 1) < MIN_WIDE_SUM_TERMS || !wide(args, sizes, steps)) {
        numpyFunction(args, sizes, steps, data);
      }
    };
    return module.addFunction(loop, "viiii");
  }

  /**
   * Wraps a type's sort function, and returns the wrapper's pointer.
   * @param {string} kind such as "f8"
   * @param {number} original
   * @returns {number}
   */
  function sortNatively(kind, original) {
    const numpyFunction = module.wasmTable.get(original);
    /** @param {number} start @param {number} length @param {number} array */
    const sort = (start, length, array) =>
      length >= MIN_NATIVE_SORT_ITEMS && ops.op_sort(module.HEAPU8, kind, start >>> 0, length)
        ? 0
        : numpyFunction(start, length, array);
    return module.addFunction(sort, "iiii");
  }

  /**
   * Wraps a type's argsort function, and returns the wrapper's pointer.
   * @param {string} kind
   * @param {number} original
   * @returns {number}
   */
  function argsortNatively(kind, original) {
    const numpyFunction = module.wasmTable.get(original);
    /** @param {number} start @param {number} indices @param {number} length @param {number} array */
    const argsort = (start, indices, length, array) =>
      length >= MIN_NATIVE_SORT_ITEMS && ops.op_argsort(module.HEAPU8, kind, start >>> 0, length, indices >>> 0)
        ? 0
        : numpyFunction(start, indices, length, array);
    return module.addFunction(argsort, "iiiii");
  }

  return {
    multiplyNatively: replayable("multiplyNatively", multiplyNatively),
    widenComplexProduct: replayable("widenComplexProduct", widenComplexProduct),
    sortNatively: replayable("sortNatively", sortNatively),
    argsortNatively: replayable("argsortNatively", argsortNatively),
  };
}
