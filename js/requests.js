// Requests to the broker during which other threads go on (python/_sandbox/broker.py).

import * as fibers from "./fibers.js";
import { ask, EMPTY } from "./wire.js";

/** @typedef {{ header: string, blob: Uint8Array }} Frame */

/** @type {Map<number, { waiting: Set<number>, answer?: Frame }>} */
const pending = new Map();
let forks = 0;

/** @param {number} id @param {Frame} answer */
export function settle(id, answer) {
  const request = pending.get(id);
  if (!request || request.answer) return;
  request.answer = answer;
  for (const fiber of request.waiting) fibers.unpark(fiber);
}

/** In a fork: the answers go to the parent, and the requests must not be made twice. */
export function failAll() {
  forks++;
  const message = "the session was restored or forked while this request was in progress";
  for (const id of pending.keys()) settle(id, { header: JSON.stringify({ code: "ECONNRESET", message }), blob: EMPTY });
}

export const requests = {
  /** @param {string} request @param {Uint8Array} blob */
  ask(request, blob = EMPTY) {
    const id = ask(request, blob);
    pending.set(id, { waiting: new Set() });
    return id;
  },
  /** The answer, if it has come. If not, `fiber` is woken when it does. @param {number} id @param {number} fiber */
  answerTo(id, fiber) {
    const request = pending.get(id);
    request?.waiting.add(fiber);
    return request?.answer;
  },
  /** @param {number} id */
  forget: (id) => void pending.delete(id),
  /** How many forks lie between this process and the template. */
  forks: () => forks,
};
