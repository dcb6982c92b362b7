// Messages to the server (src/wire/).

import { ops } from "./ops.js";

export const EMPTY = new Uint8Array(0);
/** Well under the server's limit for one blob. */
export const CHUNK = 1 << 20;

/** @param {object} message @param {Uint8Array} blob */
export function report(message, blob = EMPTY) {
  ops.op_send(JSON.stringify(message), blob);
}

let lastRequest = 0;
/** Counts requests and orders. While it stays the same, this process has learnt nothing of the world but the time. */
export let exchanges = 0;

export function countOrder() {
  exchanges++;
}

/** The id of the last request, after making sure that it is no less than `least`. */
export function lastRequestId(least = 0) {
  return (lastRequest = Math.max(lastRequest, least));
}

/** Sends a request and returns its id. @param {string} request as JSON @param {Uint8Array} blob */
export function ask(request, blob = EMPTY) {
  exchanges++;
  lastRequest = (lastRequest + 1) >>> 0;
  ops.op_send(`{"type":"request","id":${lastRequest},"request":${request}}`, blob);
  return lastRequest;
}

/** An answer, with what did not fit of its blob, or the name of an errno. @typedef {{ value?: any, rest?: Uint8Array | null, code?: string }} Reply */

/**
 * Makes a request and blocks every thread until it is answered.
 * @param {object | string} request
 * @param {Uint8Array} blob
 * @param {Uint8Array} into takes the answer's blob
 * @returns {Reply}
 */
export function call(request, blob = EMPTY, into = EMPTY) {
  return ops.op_await_answer(ask(JSON.stringify(request), blob), into);
}

let isMuted = false;

/** Drops output, for a rehearsal. @param {boolean} value */
export function mute(value) {
  isMuted = value;
}

/** @param {string} stream @param {Uint8Array} bytes */
export function output(stream, bytes) {
  for (let start = 0; start < bytes.length && !isMuted; start += CHUNK) {
    ops.op_send(`{"type":"output","stream":"${stream}"}`, bytes.subarray(start, start + CHUNK));
  }
  return bytes.length;
}
