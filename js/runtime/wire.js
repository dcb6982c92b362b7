// Sends messages to the server (src/wire/), for the rest of js/. A report is any message to the server, and a request
// is a report that is answered. Each message is JSON with an optional binary attachment, its "blob".

import { ops } from "./ops.js";

export const EMPTY = new Uint8Array(0);
/** The most bytes that are sent or asked for in one blob. It is well under the server's limit. */
export const MAX_BLOB_BYTES = 1 << 20;

/** @param {object} message @param {Uint8Array} blob */
export function report(message, blob = EMPTY) {
  ops.op_send(JSON.stringify(message), blob);
}

let lastRequest = 0;
/**
 * Counts requests to the server and orders from it. While the count stays the same, this process has learnt nothing of
 * the outside but the time.
 */
export let messageCount = 0;

export function countOrder() {
  messageCount++;
}

/** Returns the id of the last request, after raising it to at least `minimum`. */
export function lastRequestId(minimum = 0) {
  return (lastRequest = Math.max(lastRequest, minimum));
}

/**
 * Sends a request and returns its id.
 * @param {string} request as JSON
 * @param {Uint8Array} blob
 */
export function sendRequest(request, blob = EMPTY) {
  messageCount++;
  lastRequest = (lastRequest + 1) >>> 0;
  ops.op_send(`{"type":"request","id":${lastRequest},"request":${request}}`, blob);
  return lastRequest;
}

/**
 * An answer, with what did not fit of its blob, or the name of an errno.
 * @typedef {{ value?: any, rest?: Uint8Array | null, code?: string }} Reply
 */

/**
 * Makes a request and blocks every thread until it is answered.
 * @param {object | string} request
 * @param {Uint8Array} blob
 * @param {Uint8Array} into receives the answer's blob
 * @returns {Reply}
 */
export function requestSync(request, blob = EMPTY, into = EMPTY) {
  return ops.op_await_answer(sendRequest(JSON.stringify(request), blob), into);
}

let isMuted = false;

/** While muted, output is dropped. A warm-up run uses this. @param {boolean} value */
export function setMuted(value) {
  isMuted = value;
}

/**
 * Sends bytes of "stdout" or "stderr", and returns their count.
 * @param {string} stream
 * @param {Uint8Array} bytes
 */
export function sendOutput(stream, bytes) {
  for (let start = 0; start < bytes.length && !isMuted; start += MAX_BLOB_BYTES) {
    ops.op_send(`{"type":"output","stream":"${stream}"}`, bytes.subarray(start, start + MAX_BLOB_BYTES));
  }
  return bytes.length;
}
