// The event loop's queue: callbacks by the time at which they are due.

import { ops } from "./ops.js";

/** @typedef {{ id: number, due: number, run: () => void }} Task */

/** Sorted so that the next to run is last. @type {Task[]} */
const queue = [];
let lastId = 0;
let held = false;

/** After all that are due later, found by bisection. @param {number} due */
function placeFor(due) {
  let [low, high] = [0, queue.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (queue[middle].due > due) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * @param {() => void} run
 * @param {number} delay in milliseconds; with -Infinity it goes first, and runs even while held
 * @returns {number} an id for `cancel`
 */
export function schedule(run, delay) {
  const task = { id: ++lastId, due: ops.op_now() + delay, run };
  queue.splice(placeFor(task.due), 0, task);
  return task.id;
}

/** @param {number} id */
export function cancel(id) {
  const index = queue.findLastIndex((task) => task.id === id);
  if (index >= 0) queue.splice(index, 1);
}

/** While held, the process stands still, so that a checkpoint is the state at the end of a call. @param {boolean} value */
export function hold(value) {
  held = value;
}

/** Drops all work, for a Python that is being replaced. */
export function clear() {
  queue.length = 0;
  held = false;
}

export function isHeld() {
  return held;
}

export function isEmpty() {
  return queue.length === 0;
}

/** @returns {number} milliseconds until `runOne` has work */
export function delay() {
  const due = queue.at(-1)?.due ?? Infinity;
  return held && due !== -Infinity ? Infinity : Math.max(0, due - ops.op_now());
}

export function runOne() {
  if (delay() === 0) queue.pop()?.run();
}
