// C functions for numpy (python/_sandbox/repairs/kernels.py) that give large inputs to the native kernels.

import { raiseFlags, takeFlags, withoutFlags } from "../float_flags.js";
import { journalled } from "../../wasm/function_table.js";
import { ops } from "../../runtime/ops.js";
import { confirmed } from "./flags.js";
import { ALL, lastFlags, multiply, WORTHWHILE } from "./matrices.js";
import { LONG_SUM, multiplyComplex } from "./sums.js";

/** @typedef {import("./matrices.js").Matrix} Matrix */
/** @typedef {{ sizes: number[], steps: number[] }} Layout */

/** The fewest items that are sorted natively. */
const WORTH_SORTING = 256;

/**
 * Each ufunc as a product of matrices. `sizes` has the places of its rows, inner dimension and columns among the loop's
 * sizes, and `steps` those of its three operands' strides among the loop's steps. A 0 stands for one that it lacks.
 * @type {Record<string, Layout>}
 */
const PRODUCTS = {
  matmul: { sizes: [1, 2, 3], steps: [3, 4, 5, 6, 7, 8] },
  matvec: { sizes: [1, 2, 0], steps: [3, 4, 5, 0, 6, 0] },
  vecmat: { sizes: [0, 1, 2], steps: [0, 3, 4, 5, 0, 6] },
  vecdot: { sizes: [0, 1, 0], steps: [0, 3, 4, 0, 0, 0] },
};

/** @param {import("../../types.js").Module} module */
export function serveKernels(module) {
  /** @param {Layout} layout @param {number} sizes @param {number} which */
  const sizeOf = (layout, sizes, which) => (layout.sizes[which] ? module.HEAP32[(sizes >>> 2) + layout.sizes[which]] : 1);

  /**
   * The factors and the result of each product in a loop.
   * @param {Layout} layout @param {number} args @param {number} sizes @param {number} steps @returns {Generator<[Matrix, Matrix, Matrix]>}
   */
  function* products(layout, args, sizes, steps) {
    const { HEAP32 } = module;
    const [rows, inner, columns] = [0, 1, 2].map((which) => sizeOf(layout, sizes, which));
    const strides = layout.steps.map((place) => place && HEAP32[(steps >>> 2) + place]);
    for (let index = 0; index < HEAP32[sizes >>> 2]; index++) {
      /** @param {number} place @param {number} height @param {number} breadth @returns {Matrix} */
      const operand = (place, height, breadth) => {
        const address = (HEAP32[(args >>> 2) + place] + index * HEAP32[(steps >>> 2) + place]) >>> 0;
        return [address, height, breadth, strides[2 * place], strides[2 * place + 1], ALL];
      };
      yield [operand(0, rows, inner), operand(1, inner, columns), operand(2, rows, columns)];
    }
  }

  /** @param {string} name @param {number} width @param {number} original a C function pointer @returns {number} one to use instead */
  function multiplyNatively(name, width, original) {
    const [numpys, layout] = [module.wasmTable.get(original), PRODUCTS[name]];
    const items = () => (width === 8 ? module.HEAPF64 : module.HEAPF32);

    /**
     * @param {number} args @param {number} sizes @param {number} steps
     * @returns {number | null} the floating-point flags to report, or null if the kernel declined
     */
    function byKernel(args, sizes, steps) {
      let flags = 0;
      for (const [left, right, out] of products(layout, args, sizes, steps)) {
        if (!multiply(module.HEAPU8, width, 1, left, right, 0, out)) return null;
        flags |= confirmed(lastFlags & ~flags, items(), left, right, out);
      }
      return flags;
    }

    /** @param {number} args @param {number} sizes @param {number} steps @param {number} data @returns {number} the flags */
    function byNumpy(args, sizes, steps, data) {
      takeFlags();
      numpys(args, sizes, steps, data);
      const raised = takeFlags();
      let flags = 0;
      if (raised) for (const product of products(layout, args, sizes, steps)) flags |= confirmed(raised & ~flags, items(), ...product);
      return flags;
    }

    /** @param {number} args @param {number} sizes @param {number} steps @param {number} data */
    const loop = (args, sizes, steps, data) => {
      const before = takeFlags();
      const capped = (/** @type {number} */ which) => Math.min(sizeOf(layout, sizes, which), WORTHWHILE - 1);
      const isLarge = capped(0) * capped(1) * capped(2) >= WORTHWHILE - 1;
      // numpy lets no output overlap an input, so its own loop can begin again.
      const flags = (isLarge ? byKernel(args, sizes, steps) : null) ?? byNumpy(args, sizes, steps, data);
      takeFlags();
      raiseFlags(before | flags);
    };
    return module.addFunction(loop, "viiii");
  }

  /** @param {string} name @param {number} original the ufunc's loop for complex64 @returns {number} one to use instead */
  function widenComplexProduct(name, original) {
    const [numpys, layout] = [module.wasmTable.get(original), PRODUCTS[name]];
    const conjugates = name === "vecdot" || name === "vecmat";
    const wide = withoutFlags((args, sizes, steps) => {
      for (const product of products(layout, args, sizes, steps)) if (!multiplyComplex(...product, conjugates)) return false;
      return true;
    });
    /** @param {number} args @param {number} sizes @param {number} steps @param {number} data */
    const loop = (args, sizes, steps, data) => {
      if (sizeOf(layout, sizes, 1) < LONG_SUM || !wide(args, sizes, steps)) numpys(args, sizes, steps, data);
    };
    return module.addFunction(loop, "viiii");
  }

  /** @param {string} kind such as "f8" @param {number} original @returns {number} */
  function sortNatively(kind, original) {
    const numpys = module.wasmTable.get(original);
    /** @param {number} start @param {number} length @param {number} array */
    const sort = (start, length, array) =>
      length >= WORTH_SORTING && ops.op_sort(module.HEAPU8, kind, start >>> 0, length) ? 0 : numpys(start, length, array);
    return module.addFunction(sort, "iiii");
  }

  /** @param {string} kind @param {number} original @returns {number} */
  function argsortNatively(kind, original) {
    const numpys = module.wasmTable.get(original);
    /** @param {number} start @param {number} indices @param {number} length @param {number} array */
    const argsort = (start, indices, length, array) =>
      length >= WORTH_SORTING && ops.op_argsort(module.HEAPU8, kind, start >>> 0, length, indices >>> 0) ? 0 : numpys(start, indices, length, array);
    return module.addFunction(argsort, "iiiii");
  }

  return {
    multiplyNatively: journalled("multiplyNatively", multiplyNatively),
    widenComplexProduct: journalled("widenComplexProduct", widenComplexProduct),
    sortNatively: journalled("sortNatively", sortNatively),
    argsortNatively: journalled("argsortNatively", argsortNatively),
  };
}
