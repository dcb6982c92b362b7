// C functions that make numpy choose types as it does where `long` is int64
// (python/_sandbox/repairs/integers/promotion.py).

import { replayable } from "../wasm/function_table.js";
import { assemble, wrapInTable } from "../wasm/wrapper.js";

/** numpy's numbers for C's types. */
const [BOOL, INT, LONG, LONGLONG] = [0, 5, 7, 9];
/** Positions, in pointers, in a ufunc, an array and a descriptor. */
const UFUNC = { inputs: 2, operands: 4, loops: 8, types: 11 };
const ARRAY = { descriptor: 7, flags: 8 };
const TYPE_NUMBER = 4;
const WAS_PYTHON_INT = 1 << 30;
const [END, LOCAL_GET, LOCAL_SET] = [0x0b, 0x20, 0x21];

/**
 * Gives a `PyUFunc_TypeResolutionFunc` other operands, and then corrects its choice.
 * @type {import("../wasm/wrapper.js").Wrapper}
 */
const RESOLVER = {
  arity: 5,
  locals: 0,
  functions: { substitute: [3, 1], correct: [5, 1] },
  constants: [],
  body(call) {
    const [ufunc, casting, operands, signature, chosen] = [0, 1, 2, 3, 4];
    /** @param {number[]} locals */
    const get = (...locals) => locals.flatMap((local) => [LOCAL_GET, local]);
    return [
      ...[...get(ufunc, operands, signature), ...call("substitute"), LOCAL_SET, operands],
      ...[...get(ufunc, casting, operands, signature, chosen), ...call("original")],
      ...[...get(ufunc, operands, signature, chosen), ...call("correct"), END],
    ];
  },
};

/** Returns this file's members of Python's `host.js`. @param {import("../types.js").Module} module */
export function setUpPromotion(module) {
  /** @param {number} address @param {number} position */
  const field = (address, position) => module.HEAPU32[(address >>> 2) + position];
  /** @param {number} address @param {number} position @param {number} value */
  const setField = (address, position, value) => void (module.HEAPU32[(address >>> 2) + position] = value);
  /** @param {number} address @param {number} count */
  const fields = (address, count) => Array.from({ length: count }, (_, position) => field(address, position));
  /** @param {number} array */
  const isPythonInt = (array) => array !== 0 && (field(array, ARRAY.flags) & WAS_PYTHON_INT) !== 0;
  /**
   * Returns an array's type number, or null for an operand that is missing or stands for a Python integer.
   * @param {number} array
   */
  const typeOf = (array) => (array && !isPythonInt(array) ? field(field(array, ARRAY.descriptor), TYPE_NUMBER) : null);

  /** Returns the types of the operands of each of a ufunc's loops. @param {number} ufunc */
  function loopsOf(ufunc) {
    const [types, width] = [field(ufunc, UFUNC.types), field(ufunc, UFUNC.operands)];
    return Array.from({ length: field(ufunc, UFUNC.loops) }, (_, loop) =>
      module.HEAPU8.slice(types + loop * width, types + (loop + 1) * width),
    );
  }

  /** @type {object | undefined} */
  let assembled;

  /**
   * Wraps a ufunc's resolver of types. numpy caches its answers, so it runs once for each set of types.
   * @param {number} pointer
   * @param {number} longArray
   * @param {number} int64Array the addresses of arrays that are never freed
   */
  function adaptResolver(pointer, longArray, int64Array) {
    /**
     * Python's integers count as int64 unless an operand beside them has a numeric type. A ufunc with loops for `long`
     * and none for int64, such as `ldexp`, takes int64 there.
     * @param {number} ufunc
     * @param {number} operands
     * @param {number} signature
     * @returns {number} a changed copy of `operands`, which `correct` frees
     */
    function substitute(ufunc, operands, signature) {
      if (signature) return operands;
      const [loops, given] = [loopsOf(ufunc), fields(operands, field(ufunc, UFUNC.operands))];
      const inputs = given.slice(0, field(ufunc, UFUNC.inputs));
      const isUntyped = inputs.every((array) => isPythonInt(array) || typeOf(array) === BOOL);
      /** @param {number} index @param {number} type */
      const takes = (index, type) => loops.some((types) => types[index] === type);
      inputs.forEach((input, index) => {
        const array = isUntyped && isPythonInt(input) ? int64Array : input;
        given[index] = typeOf(array) === LONGLONG && takes(index, LONG) && !takes(index, LONGLONG) ? longArray : array;
      });
      const copy = module._malloc(4 * given.length);
      module.HEAPU32.set(given, copy >>> 2);
      return copy;
    }

    /**
     * Gives `long` operands the loop for `long`, where numpy's search stops at the one for `int`, which wraps.
     * @param {number} status
     * @param {number} ufunc
     * @param {number} operands
     * @param {number} signature
     * @param {number} chosen
     */
    function correct(status, ufunc, operands, signature, chosen) {
      if (signature) return status;
      const hasLong = fields(operands, field(ufunc, UFUNC.inputs)).some((array) => typeOf(array) === LONG);
      module._free(operands);
      if (status !== 0 || !hasLong) return status;
      const found = fields(chosen, field(ufunc, UFUNC.operands)).map((descriptor) => field(descriptor, TYPE_NUMBER));
      if (loopsOf(ufunc).some((types) => found.every((type, index) => types[index] === (type === INT ? LONG : type)))) {
        // The descriptors of C's types are immortal, so no reference is counted.
        found.forEach((type, index) => type === INT && setField(chosen, index, field(longArray, ARRAY.descriptor)));
      }
      return status;
    }

    wrapInTable(module.wasmTable, pointer, (assembled ??= assemble(RESOLVER)), { substitute, correct });
  }

  /**
   * Wraps a DType's `common_dtype`, so that its answer for the DType `other` is `common`.
   * @param {number} original a DType's `common_dtype`
   * @param {number} other
   * @param {number} common is immortal, so it needs no new reference
   * @returns {number} the function pointer to use instead
   */
  function overridePromotion(original, other, common) {
    const numpyCommonDtype = module.wasmTable.get(original);
    return module.addFunction(
      (self, given) => (given >>> 0 === other ? common | 0 : numpyCommonDtype(self, given)),
      "iii",
    );
  }

  return {
    adaptResolver: replayable("adaptResolver", adaptResolver),
    overridePromotion: replayable("overridePromotion", overridePromotion),
  };
}
