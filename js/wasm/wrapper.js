// Wraps a C function in a few instructions of WebAssembly, all of whose values are i32. error_hook.js and
// js/numpy/promotion.js use this.
//
// A wrapper in JavaScript would be slower, and would crash the interpreter whenever the C function ran Python and the
// thread yielded there: V8 cannot suspend a stack that has JavaScript's frames.

import { CODE, EXPORTS, FUNCTIONS, IMPORTS, leb, TYPES } from "./binary_format.js";

const [CALL, FUNCTION_TYPE, I32, FUNCTION, GLOBAL, IMMUTABLE] = [0x10, 0x60, 0x7f, 0, 3, 0];
const HEADER = [0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0];

/**
 * @typedef {object} Wrapper
 * @property {number} arity
 * @property {number} locals
 * @property {Record<string, number[]>} functions by name, the numbers of parameters and results of each function that
 *   the wrapper calls
 * @property {string[]} constants the names of the globals that the wrapper imports
 * @property {(call: (name: string) => number[]) => number[]} body returns the instructions, which may also call
 *   "original", the wrapped function
 */

/** @param {number[]} bytes */
const withLength = (bytes) => [...leb(bytes.length), ...bytes];
/** @param {number[][]} items */
const vector = (items) => [...leb(items.length), ...items.flat()];
/** @param {string} text in ASCII */
const encodeName = (text) => withLength(Array.from(text, (character) => character.charCodeAt(0)));

/** @param {Wrapper} wrapper @returns {object} a module for {@link wrapInTable} */
export function assemble({ arity, locals, functions, constants, body }) {
  const imported = Object.entries({ original: [arity, 1], ...functions });
  /** @param {string} wanted */
  const call = (wanted) => [CALL, imported.findIndex(([importName]) => importName === wanted)];
  const sections = {
    [TYPES]: imported.map(([, counts]) => [
      FUNCTION_TYPE,
      ...counts.flatMap((count) => withLength(Array(count).fill(I32))),
    ]),
    [IMPORTS]: [
      ...imported.map(([importName], type) => [...encodeName("env"), ...encodeName(importName), FUNCTION, type]),
      ...constants.map((importName) => [...encodeName("env"), ...encodeName(importName), GLOBAL, I32, IMMUTABLE]),
    ],
    [FUNCTIONS]: [[0]],
    [EXPORTS]: [[...encodeName("wrapper"), FUNCTION, imported.length]],
    [CODE]: [withLength([...vector([[locals, I32]]), ...body(call)])],
  };
  const bytes = Object.entries(sections).flatMap(([id, entries]) => [Number(id), ...withLength(vector(entries))]);
  return new WebAssembly.Module(Uint8Array.from([...HEADER, ...bytes]));
}

/**
 * Replaces a function in the table, so that every holder of its pointer calls the wrapper. Call this only within a
 * `replayable` action (function_table.js), so that a restore repeats it.
 * @param {import("../types.js").Table} table
 * @param {number} pointer
 * @param {object} assembled
 * @param {object} imports
 */
export function wrapInTable(table, pointer, assembled, imports) {
  const { exports } = new WebAssembly.Instance(assembled, { env: { ...imports, original: table.get(pointer) } });
  table.set(pointer, exports.wrapper);
}
