// Messages to the server (src/wire.rs).

import { ops } from "./ops.js";

export const EMPTY = new Uint8Array(0);
/** Well under the server's limit for one blob. */
export const CHUNK = 1 << 20;

/** @param {object} message @param {Uint8Array} blob */
export function report(message, blob = EMPTY) {
  ops.op_send(JSON.stringify(message), blob);
}

/** @param {string} stream @param {Uint8Array} bytes */
export function output(stream, bytes) {
  for (let start = 0; start < bytes.length; start += CHUNK) {
    ops.op_send(`{"type":"output","stream":"${stream}"}`, bytes.subarray(start, start + CHUNK));
  }
  return bytes.length;
}
