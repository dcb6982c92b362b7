// Rewrites the libraries that hold BLAS as they load: numpy.linalg's, and scipy's OpenBLAS. Each routine gets an opening
// that offers large inputs to js/numpy/kernels/blas.js, so small ones never leave WebAssembly.

import { CODE, leb, occurrences, signedLeb, TYPES } from "../../wasm/binary_format.js";
import { entry, MOST_PARAMETERS, ROUTINES } from "./blas.js";
import { WORTHWHILE } from "./matrices.js";
import { LONG_SUM, SUMS } from "./sums.js";

/** @typedef {import("../../wasm/binary_format.js").WasmFile} WasmFile */

const [IF, END, RETURN, CALL, CALL_INDIRECT, LOCAL_GET] = [0x04, 0x0b, 0x0f, 0x10, 0x11, 0x20];
const [LOAD_AS_I64, CONSTANT, I64_CONSTANT, AT_LEAST, I64_AT_LEAST, I64_MULTIPLY] = [0x34, 0x41, 0x42, 0x4e, 0x59, 0x7e];
const [FUNCTION_TYPE, I32, NO_RESULT] = [0x60, 0x7f, 0x40];
const WIDTHS = { s: 4, d: 8 };

/** OpenBLAS has its own versions of these, which do not go through BLAS. It also has LAPACK's recursive ones, which do. */
const FACTORISATIONS = { getrf: [0, 1], potrf: [1, 1] };

/** @param {number} value */
const constant = (value) => [CONSTANT, ...signedLeb(value)];
/** @param {number} count */
const allParameters = (count) => Array.from({ length: count }, (_, place) => [LOCAL_GET, place]).flat();

/** @param {number[]} sizes the places of the parameters whose product is the work @param {number[]} code */
function ifLarge(sizes, code) {
  const work = sizes.flatMap((place, index) => [LOCAL_GET, place, LOAD_AS_I64, 2, 0, ...(index ? [I64_MULTIPLY] : [])]);
  return [...work, I64_CONSTANT, ...signedLeb(WORTHWHILE), I64_AT_LEAST, IF, NO_RESULT, ...code, END];
}

/**
 * A routine that is left out, or that the compiler has changed, keeps its own code.
 * @param {WasmFile} file @param {(name: string, parameters: number) => number | undefined} find gives a function's index
 * @returns {Map<number, number[]>} the openings, by function
 */
function openings(file, find) {
  const parameters = MOST_PARAMETERS + 2;
  const type = file.append(TYPES, [[FUNCTION_TYPE, parameters, ...Array(parameters).fill(I32), 1, I32]]);
  const found = new Map();
  for (const [letter, width] of Object.entries(WIDTHS)) {
    Object.entries(ROUTINES).forEach(([name, { parameters, sizes }], number) => {
      const index = find(letter + name, parameters);
      if (index === undefined) return;
      const unused = Array(MOST_PARAMETERS - parameters).fill(0).flatMap(constant);
      const offer = [...constant(number), ...constant(width), ...allParameters(parameters), ...unused];
      const result = file.signatureOf(index).results ? constant(0) : [];
      found.set(index, ifLarge(sizes, [...offer, ...constant(entry), CALL_INDIRECT, ...leb(type), 0, IF, NO_RESULT, ...result, RETURN, END]));
    });
  }
  return found;
}

/** numpy's routines have no names, but each is the only function of its kind that gives its name in an error. @param {WasmFile} file */
export function patchNumpysBlas(file) {
  /** @param {string} name @param {number} parameters */
  function find(name, parameters) {
    const offsets = occurrences(file.firstSegment(), Array.from(`${name.toUpperCase().padEnd(6)}\0`, (letter) => letter.charCodeAt(0)));
    const users = offsets.flatMap((offset) => occurrences(file.section(CODE), constant(offset))).map((place) => file.functionAt(place).index);
    const fitting = [...new Set(users)].filter((index) => file.signatureOf(index).parameters === parameters);
    return fitting.length === 1 ? fitting[0] : undefined;
  }
  file.prepend(openings(file, find));
}

/** @param {WasmFile} file */
export function patchOpenBlas(file) {
  const exported = file.exportedFunctions();
  const found = openings(file, (name, parameters) => {
    const index = exported.get(`${name}_`);
    return index !== undefined && file.signatureOf(index).parameters === parameters ? index : undefined;
  });
  for (const letter of Object.keys(WIDTHS)) {
    for (const [name, sizes] of Object.entries(FACTORISATIONS)) {
      const [own, recursive] = [exported.get(`${letter}${name}_`), exported.get(`${letter}${name}2_`)];
      if (own === undefined || recursive === undefined || file.typeOf(own) !== file.typeOf(recursive)) continue;
      found.set(own, ifLarge(sizes, [...allParameters(file.signatureOf(own).parameters), CALL, ...leb(recursive), RETURN]));
    }
  }
  for (const [name, { signature, length, slot }] of Object.entries(SUMS)) {
    const [index, parameters] = [exported.get(name), signature.length - 1];
    if (index === undefined || slot === undefined || file.signatureOf(index).parameters !== parameters) continue;
    const call = [...allParameters(parameters), ...constant(slot), CALL_INDIRECT, ...leb(file.typeOf(index)), 0];
    found.set(index, [LOCAL_GET, length, ...constant(LONG_SUM), AT_LEAST, IF, NO_RESULT, ...call, RETURN, END]);
  }
  file.prepend(found);
}
