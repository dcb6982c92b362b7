// Rewrites the libraries that hold BLAS as they load (js/image/library_patches.js): numpy.linalg's, and scipy's
// OpenBLAS. Each routine gets a prologue that offers large inputs to js/numpy/kernels/blas.js, so small inputs never
// leave WebAssembly.

import { CODE, leb, occurrences, signedLeb, TYPES } from "../../wasm/binary_format.js";
import { dispatchSlot, MAX_PARAMETERS, ROUTINES } from "./blas.js";
import { MIN_NATIVE_MULTIPLICATIONS } from "./matrices.js";
import { MIN_WIDE_SUM_TERMS, SUMS } from "./sums.js";

/** @typedef {import("../../wasm/binary_format.js").WasmFile} WasmFile */

// WebAssembly's opcodes and type codes.
const [IF, END, RETURN, CALL, CALL_INDIRECT, LOCAL_GET] = [0x04, 0x0b, 0x0f, 0x10, 0x11, 0x20];
const [LOAD_AS_I64, CONSTANT, I64_CONSTANT] = [0x34, 0x41, 0x42];
const [AT_LEAST, I64_AT_LEAST, I64_MULTIPLY] = [0x4e, 0x59, 0x7e];
const [FUNCTION_TYPE, I32, NO_RESULT] = [0x60, 0x7f, 0x40];
const ITEM_BYTES = { s: 4, d: 8 };

/**
 * The factorisations whose large inputs go to LAPACK's recursive versions, which use BLAS. OpenBLAS's own versions do
 * not. Each has the indices of the parameters whose product is the work.
 */
const FACTORISATIONS = { getrf: [0, 1], potrf: [1, 1] };

/** @param {number} value */
const constant = (value) => [CONSTANT, ...signedLeb(value)];
/** @param {number} count */
const allParameters = (count) => Array.from({ length: count }, (_, index) => [LOCAL_GET, index]).flat();

/**
 * Returns instructions that run `code` only for a large input.
 * @param {number[]} sizes the indices of the parameters whose product is the work
 * @param {number[]} code
 */
function ifLarge(sizes, code) {
  const work = sizes.flatMap((parameter, index) => [
    LOCAL_GET, parameter, LOAD_AS_I64, 2, 0, ...(index ? [I64_MULTIPLY] : []),
  ]);
  return [...work, I64_CONSTANT, ...signedLeb(MIN_NATIVE_MULTIPLICATIONS), I64_AT_LEAST, IF, NO_RESULT, ...code, END];
}

/**
 * Builds the prologue of each routine. A routine that the library lacks, or that the compiler has changed, keeps its
 * own code.
 * @param {WasmFile} file
 * @param {(name: string, parameters: number) => number | undefined} find gives a function's index
 * @returns {Map<number, number[]>} the prologues, by the function's index
 */
function buildPrologues(file, find) {
  const parameters = MAX_PARAMETERS + 2;
  const type = file.append(TYPES, [[FUNCTION_TYPE, parameters, ...Array(parameters).fill(I32), 1, I32]]);
  const prologues = new Map();
  for (const [letter, itemBytes] of Object.entries(ITEM_BYTES)) {
    Object.entries(ROUTINES).forEach(([name, { parameters, sizes }], number) => {
      const index = find(letter + name, parameters);
      if (index === undefined) return;
      const unused = Array(MAX_PARAMETERS - parameters)
        .fill(0)
        .flatMap(constant);
      const callArguments = [...constant(number), ...constant(itemBytes), ...allParameters(parameters), ...unused];
      const result = file.signatureOf(index).results ? constant(0) : [];
      const callKernel = [...callArguments, ...constant(dispatchSlot), CALL_INDIRECT, ...leb(type), 0];
      prologues.set(index, ifLarge(sizes, [...callKernel, IF, NO_RESULT, ...result, RETURN, END]));
    });
  }
  return prologues;
}

/**
 * numpy's routines have no names, but each is the only function of its kind that gives its name in an error.
 * @param {WasmFile} file
 */
export function patchNumpyBlas(file) {
  /** @param {string} name @param {number} parameters */
  function find(name, parameters) {
    const errorName = Array.from(`${name.toUpperCase().padEnd(6)}\0`, (letter) => letter.charCodeAt(0));
    const offsets = occurrences(file.firstSegment(), errorName);
    const users = offsets
      .flatMap((offset) => occurrences(file.section(CODE), constant(offset)))
      .map((offset) => file.functionAt(offset).index);
    const fitting = [...new Set(users)].filter((index) => file.signatureOf(index).parameters === parameters);
    return fitting.length === 1 ? fitting[0] : undefined;
  }
  file.prepend(buildPrologues(file, find));
}

/** @param {WasmFile} file */
export function patchOpenBlas(file) {
  const exported = file.exportedFunctions();
  const prologues = buildPrologues(file, (name, parameters) => {
    const index = exported.get(`${name}_`);
    return index !== undefined && file.signatureOf(index).parameters === parameters ? index : undefined;
  });
  for (const letter of Object.keys(ITEM_BYTES)) {
    for (const [name, sizes] of Object.entries(FACTORISATIONS)) {
      const [own, recursive] = [exported.get(`${letter}${name}_`), exported.get(`${letter}${name}2_`)];
      if (own === undefined || recursive === undefined || file.typeOf(own) !== file.typeOf(recursive)) continue;
      prologues.set(
        own,
        ifLarge(sizes, [...allParameters(file.signatureOf(own).parameters), CALL, ...leb(recursive), RETURN]),
      );
    }
  }
  for (const [name, { signature, length, slot }] of Object.entries(SUMS)) {
    const [index, parameters] = [exported.get(name), signature.length - 1];
    if (index === undefined || slot === undefined || file.signatureOf(index).parameters !== parameters) continue;
    const call = [...allParameters(parameters), ...constant(slot), CALL_INDIRECT, ...leb(file.typeOf(index)), 0];
    prologues.set(index, [
      LOCAL_GET, length, ...constant(MIN_WIDE_SUM_TERMS), AT_LEAST, IF, NO_RESULT, ...call, RETURN, END,
    ]);
  }
  file.prepend(prologues);
}
