// Inner loops and casts for numpy's 32-bit `intp` that raise OverflowError where numpy's own would wrap.
// python/_sandbox/repairs/integers/overflow.py installs them, and Python then repeats a call that overflowed in 64
// bits. Pointers and strides are in bytes.

import { preservingFlags } from "./float_flags.js";
import { replayable } from "../wasm/function_table.js";

/**
 * @typedef {(heap: Int32Array, ...parameters: number[]) => boolean} Loop returns whether it overflowed. Its data is
 *   aligned.
 */

/** Returns whether `value` is outside the range of int32, or NaN. @param {number} value */
const overflows = (value) => !(value < 2 ** 31 && value >= -(2 ** 31));

/**
 * Makes the loop for "add", "subtract" or "multiply". These are the commonest, so they are written for V8 to compile
 * with no call in them.
 * @param {string} name
 * @returns {Loop}
 */
function arithmetic(name) {
  const multiplies = name === "multiply";
  const sign = name === "subtract" ? -1 : 1;
  return (heap, args, sizes, steps) => {
    let [a, b, out] = [heap[args >>> 2], heap[(args >>> 2) + 1], heap[(args >>> 2) + 2]];
    const [aStep, bStep, outStep] = [heap[steps >>> 2], heap[(steps >>> 2) + 1], heap[(steps >>> 2) + 2]];
    for (let remaining = heap[sizes >>> 2]; remaining > 0; remaining--) {
      const x = heap[a >>> 2];
      const y = heap[b >>> 2];
      const wrapped = multiplies ? Math.imul(x, y) : (x + sign * y) | 0;
      if (wrapped !== (multiplies ? x * y : x + sign * y)) return true;
      heap[out >>> 2] = wrapped;
      a = (a + aStep) | 0;
      b = (b + bStep) | 0;
      out = (out + outStep) | 0;
    }
    return false;
  };
}

/** @param {(x: number, y: number) => number} exact has one parameter for each of the ufunc's inputs @returns {Loop} */
function elementwise(exact) {
  const inputs = exact.length;
  return (heap, args, sizes, steps) => {
    /** @param {number} operand @param {number} item */
    const index = (operand, item) => (heap[(args >>> 2) + operand] + item * heap[(steps >>> 2) + operand]) >>> 2;
    for (let item = 0; item < heap[sizes >>> 2]; item++) {
      const value = exact(heap[index(0, item)], heap[index(inputs - 1, item)]);
      if (overflows(value)) return true;
      heap[index(inputs, item)] = value;
    }
    return false;
  };
}

/** @param {number} x @param {number} y @returns {number} */
const gcd = (x, y) => (y ? gcd(y, x % y) : x);

/** @type {Loop} */
function dot(heap, a, aStep, b, bStep, out, size) {
  let sum = 0;
  for (let item = 0; item < size; item++) {
    sum += heap[(a + item * aStep) >>> 2] * heap[(b + item * bStep) >>> 2];
    if (overflows(sum)) return true;
  }
  heap[out >>> 2] = sum;
  return false;
}

/** @type {Loop} */
function divmod(heap, args, sizes, steps) {
  /** @param {number} operand @param {number} item */
  const index = (operand, item) => (heap[(args >>> 2) + operand] + item * heap[(steps >>> 2) + operand]) >>> 2;
  for (let item = 0; item < heap[sizes >>> 2]; item++) {
    const [x, y] = [heap[index(0, item)], heap[index(1, item)]];
    const quotient = Math.floor(x / y);
    if (overflows(quotient)) return true;
    heap[index(2, item)] = quotient;
    heap[index(3, item)] = x - quotient * y;
  }
  return false;
}

/** A product of matrices is never an index, so it is always left to the call in 64 bits. @type {Loop} */
const alwaysOverflows = () => true;

/**
 * A negative exponent or shift, or a division by zero, counts as overflow, so that the call in 64 bits decides its
 * result.
 * @type {Record<string, Loop>}
 */
const LOOPS = {
  add: arithmetic("add"),
  subtract: arithmetic("subtract"),
  multiply: arithmetic("multiply"),
  floor_divide: elementwise((x, y) => Math.floor(x / y)),
  negative: elementwise((x) => -x),
  absolute: elementwise((x) => Math.abs(x)),
  square: elementwise((x) => x * x),
  power: elementwise((x, y) => (y < 0 ? NaN : Math.round(x ** y))),
  left_shift: elementwise((x, y) => (y < 0 ? NaN : x * 2 ** y)),
  gcd: elementwise((x, y) => Math.abs(gcd(x, y))),
  lcm: elementwise((x, y) => (x && y ? Math.abs((x / gcd(x, y)) * y) : 0)),
  divmod,
  narrow,
  matmul: alwaysOverflows,
  matvec: alwaysOverflows,
  vecdot: alwaysOverflows,
  vecmat: alwaysOverflows,
};

/** A float beyond int64, or NaN, is left to numpy, which warns as on a desktop. @param {number} value */
const needs64Bits = (value) => overflows(Math.trunc(value)) && Math.abs(value) < 2 ** 63;

/**
 * By a source type's kind and size, whether a cast to `intp` loses its value.
 * @type {Record<string, (view: DataView, at: number) => boolean>}
 */
const LOSES_VALUE = {
  i8: (view, at) => view.getInt32(at + 4, true) !== view.getInt32(at, true) >> 31,
  u8: (view, at) => view.getInt32(at + 4, true) !== view.getInt32(at, true) >> 31,
  u4: (view, at) => view.getInt32(at, true) < 0,
  f8: (view, at) => needs64Bits(view.getFloat64(at, true)),
  f4: (view, at) => needs64Bits(view.getFloat32(at, true)),
};

/** The cast of aligned int64, through which every array of indices goes. @type {Loop} */
function narrow(heap, args, sizes, steps) {
  let [from, to] = [heap[args >>> 2] >>> 2, heap[(args >>> 2) + 1] >>> 2];
  const [fromStep, toStep] = [heap[steps >>> 2] >> 2, heap[(steps >>> 2) + 1] >> 2];
  for (let remaining = heap[sizes >>> 2]; remaining > 0; remaining--, from += fromStep, to += toStep) {
    const low = heap[from];
    if (heap[from + 1] !== low >> 31) return true;
    heap[to] = low;
  }
  return false;
}

/** Returns this file's members of Python's `host.js`. @param {import("../types.js").Module} module */
export function setUpOverflowChecks(module) {
  const python = module.mainExports;
  let view = new DataView(module.HEAP32.buffer);

  /**
   * @typedef {[type: number, message: number]} PythonError the addresses of the exception's class and of its C string
   */

  /** @param {PythonError} failure @returns {number} what a loop returns when it fails */
  function raise([type, message]) {
    const state = python.PyGILState_Ensure();
    python.PyErr_SetString(type, message);
    python.PyGILState_Release(state);
    return -1;
  }

  /**
   * @param {string} name of a ufunc, or "narrow"
   * @param {PythonError} error
   * @returns {number} a `PyArrayMethod_StridedLoop`
   */
  function checkedLoop(name, ...error) {
    const loop = LOOPS[name];
    /** @type {(...parameters: number[]) => number} */
    const checked = (_context, args, sizes, steps) => (loop(module.HEAP32, args, sizes, steps) ? raise(error) : 0);
    return module.addFunction(preservingFlags(checked), "iiiiii");
  }

  /** @param {PythonError} error @returns {number} a `PyArray_DotFunc` */
  function checkedDot(...error) {
    /** @param {number[]} parameters */
    const checked = (...parameters) => dot(module.HEAP32, ...parameters) && raise(error);
    return module.addFunction(preservingFlags(checked), "viiiiiii");
  }

  /**
   * @param {string} source such as "i8"
   * @param {number} original
   * @param {PythonError} error
   * @returns {number} a `PyArrayMethod_StridedLoop`
   */
  function checkedCast(source, original, ...error) {
    const [losesValue, numpyCast] = [LOSES_VALUE[source], module.wasmTable.get(original)];
    const losesAny = preservingFlags((args, sizes, steps) => {
      const heap = module.HEAP32;
      if (view.buffer !== heap.buffer) view = new DataView(heap.buffer);
      const [memory, step] = [view, heap[steps >>> 2]];
      for (let at = heap[args >>> 2], remaining = heap[sizes >>> 2]; remaining > 0; at = (at + step) | 0, remaining--) {
        if (losesValue(memory, at >>> 0)) return true;
      }
      return false;
    });
    /** @type {(...parameters: number[]) => number} */
    const checked = (context, args, sizes, steps, data) =>
      losesAny(args, sizes, steps) ? raise(error) : numpyCast(context, args, sizes, steps, data);
    return module.addFunction(checked, "iiiiii");
  }

  return {
    checkedLoop: replayable("checkedLoop", checkedLoop),
    checkedDot: replayable("checkedDot", checkedDot),
    checkedCast: replayable("checkedCast", checkedCast),
  };
}
