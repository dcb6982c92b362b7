// The process's ops (src/worker/ops.rs), and the removal of all else that deno_core offers.

/**
 * @typedef {object} Ops
 * @property {(header: string, blob: Uint8Array) => void} op_send
 * @property {(id: number, into: Uint8Array) => string} op_await_answer
 * @property {() => Uint8Array} op_answer_rest
 * @property {(password: Uint8Array, salt: Uint8Array, logN: number, r: number, p: number, key: Uint8Array) => boolean} op_scrypt
 * @property {(step: string, input: Uint8Array) => string} op_tls
 * @property {() => boolean} op_interrupted
 * @property {(on: boolean) => void} op_optimise
 * @property {() => number} op_now
 * @property {(into: Uint8Array) => void} op_random
 * @property {(name: string) => Uint8Array} op_asset
 * @property {() => string} op_sources
 * @property {(bytes: Uint8Array) => string} op_from_utf8
 * @property {(text: string) => Uint8Array} op_to_utf8
 * @property {(line: string) => void} op_log
 * @property {(status: number) => never} op_exit
 */

/** @type {Record<string, any>} */
const realm = globalThis;
const all = realm.Deno.core.ops;
const ours = "send await_answer answer_rest scrypt tls interrupted optimise now random asset sources from_utf8 to_utf8 log exit".split(" ");

export const ops = /** @type {Ops} */ (Object.fromEntries(ours.map((name) => [`op_${name}`, all[`op_${name}`]])));

// Pyodide also takes the `Deno` global to mean that it has Deno's APIs.
delete realm.Deno;
delete realm.__bootstrap;
delete realm.__infra;
