// Requests to the broker during which other threads go on (python/_sandbox/broker.py).

import * as fibers from "./fibers.js";
import { ask, EMPTY } from "./wire.js";

/** @typedef {{ header: string, blob: Uint8Array }} Frame */

/** @type {Map<number, { fiber: number, answer?: Frame }>} */
const pending = new Map();

/** @param {number} id @param {Frame} answer */
export function settle(id, answer) {
  const request = pending.get(id);
  if (!request || request.answer) return;
  request.answer = answer;
  fibers.unpark(request.fiber);
}

/** In a fork: the answers go to the parent, and the requests must not be made twice. */
export function failAll() {
  const message = "the session was restored or forked while this request was in progress";
  for (const id of pending.keys()) settle(id, { header: JSON.stringify({ code: "ECONNRESET", message }), blob: EMPTY });
}

export const requests = {
  /** @param {number} fiber the one to wake @param {string} request @param {Uint8Array} blob */
  ask(fiber, request, blob = EMPTY) {
    const id = ask(request, blob);
    pending.set(id, { fiber });
    return id;
  },
  /** @param {number} id */
  answerTo: (id) => pending.get(id)?.answer,
  /** @param {number} id */
  forget: (id) => void pending.delete(id),
};
