// Requests to the broker during which other threads go on (python/_sandbox/broker.py).

import * as fibers from "./fibers.js";
import { ask, EMPTY, lastRequestId } from "./wire.js";

/** @typedef {{ header: string, blob: Uint8Array }} Frame */

/** @type {Map<number, { waiting: Set<number>, answer?: Frame }>} */
const pending = new Map();
/** Requests that JavaScript made for itself. Only a child does, and it is never copied. @type {Map<number, (answer: Frame) => void>} */
const callbacks = new Map();
let forks = 0;

/** @param {object} request @param {(answer: Frame) => void} callback */
export function askThen(request, callback) {
  callbacks.set(ask(JSON.stringify(request)), callback);
}

/** @param {number} id @param {Frame} answer */
export function settle(id, answer) {
  callbacks.get(id)?.(answer);
  callbacks.delete(id);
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

/** @param {import("../image/pieces.js").PieceWriter} writer */
export function save(writer) {
  const answers = [...pending].map(([id, { answer }]) => ({ id, header: answer?.header, piece: answer && writer.add(answer.blob) }));
  return { answers, forks, lastId: lastRequestId() };
}

/** A restored image is as a fork is. @param {ReturnType<typeof save>} saved @param {import("../image/pieces.js").PieceReader} reader */
export function restore(saved, reader) {
  pending.clear();
  for (const { id, header, piece } of saved.answers) {
    const answer = header === undefined || piece === undefined ? undefined : { header, blob: reader.read(piece) };
    pending.set(id, { waiting: new Set(), answer });
  }
  lastRequestId(saved.lastId);
  forks = saved.forks;
  failAll();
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
  /** How many forks and restores lie behind this Python. */
  forks: () => forks,
};
