// Suspends and resumes Python's threads, each of which is a WebAssembly stack (python/_sandbox/fibers.py).

import { ops } from "./ops.js";
import * as tasks from "./tasks.js";

const SIGINT = 2;
const SIGURG = 23;
const SIGVTALRM = 26;
/** How long a thread may run while others wait, in milliseconds. */
const SLICE = 10;
/** The pause after a signal. Without it, one that Python puts off would come again inside its own handler. */
const RETRY = 0.5;

/** @type {Map<number, { resume: () => void, timer: number, yielding: boolean }>} */
const parked = new Map();
/** Fibers that were woken while only giving way. They may be about to wait for what woke them. @type {Set<number>} */
const wokenEarly = new Set();
/** @type {Promise<number> | null} */
let suspension = null;
/** The microseconds of processor time that each thread but the main one has used. @type {Map<number, number>} */
const timeUsed = new Map();
/** The same for all of them together, those that have ended included. */
let timeOfThreads = 0;
/** The thread that is running, unless it is the main one, and the processor's clock when its turn began. @type {{ id: number, since: number } | null} */
let turn = null;
let sliceEnd = 0;
let quietUntil = 0;
/** Threads and children. While there are any, a thread gives way at the end of its slice. */
let rivals = 0;
let isBlocked = false;
let interrupted = false;
/** @type {import("../types.js").Module} */
let Module;
/** The Python function at the bottom of each thread's stack. @type {import("../types.js").Entry} */
let threadEntry;

/** @param {import("../types.js").Entry} entry */
export function setThreadEntry(entry) {
  threadEntry = entry;
}

/** Leaves the main thread waiting for ever. It is that of a clean Python, which has no others and is being replaced. */
export function clear() {
  parked.clear();
}

/** @param {import("../types.js").Module} module */
export function install(module) {
  Module = module;
  // Pyodide's `run_sync` needs its own event loop. This hook suspends `poll()` on any promise.
  Module.SOCKFS.pollAsync = () => {
    const promise = suspension;
    suspension = null;
    return promise;
  };
  // CPython reads and clears element 0 whenever it polls for signals.
  Module.Py_EmscriptenSignalBuffer = {
    get 0() {
      if (isBlocked) {
        isBlocked = false;
        updatePolling();
        return SIGURG;
      }
      const now = ops.op_now();
      if (now < quietUntil) return 0;
      const signal = takeInterrupt() ? SIGINT : rivals > 0 && now > sliceEnd ? SIGVTALRM : 0;
      if (signal) quietUntil = now + RETRY;
      return signal;
    },
    set 0(_) {},
  };
}

/** A view of the byte that makes CPython poll for signals. */
export function pollingSwitch() {
  return Module.HEAPU8.subarray(Module._Py_EMSCRIPTEN_SIGNAL_HANDLING, Module._Py_EMSCRIPTEN_SIGNAL_HANDLING + 1);
}

/** Polls only while there is a reason to. The order of steps cannot lose a signal that comes between them. */
export function updatePolling() {
  Module.HEAPU8[Module._Py_EMSCRIPTEN_SIGNAL_HANDLING] = 0;
  if (isInterrupted() || isBlocked || rivals > 0) Module.HEAPU8[Module._Py_EMSCRIPTEN_SIGNAL_HANDLING] = 1;
}

/** Runs Python that no interrupt and no other thread may break into. Signals wait. @template T @param {() => T} work */
export function withoutSignals(work) {
  const before = quietUntil;
  quietUntil = Infinity;
  try {
    return work();
  } finally {
    quietUntil = before;
  }
}

/** @param {number} change */
export function countRivals(change) {
  rivals += change;
  updatePolling();
}

/** Call this before a system call fails with EINTR. CPython then runs a handler in which the thread waits, and tries again. */
export function signalBlocked() {
  isBlocked = true;
  updatePolling();
}

function isInterrupted() {
  return (interrupted = ops.op_interrupted() || interrupted);
}

export function takeInterrupt() {
  if (!isInterrupted()) return false;
  interrupted = false;
  updatePolling();
  return true;
}

/** Keeps an interrupt that came at a moment when Python could not raise it. */
export function deferInterrupt() {
  interrupted = true;
  updatePolling();
}

/** @param {number} id */
function beginTurn(id) {
  endTurn();
  sliceEnd = ops.op_now() + SLICE;
  if (timeUsed.has(id)) turn = { id, since: ops.op_processor_clock() };
}

function endTurn() {
  if (!turn) return;
  const used = ops.op_processor_clock() - turn.since;
  timeUsed.set(turn.id, (timeUsed.get(turn.id) ?? 0) + used);
  timeOfThreads += used;
  turn = null;
}

/** The microseconds of processor time that the running thread has used. */
export function threadTime() {
  const now = ops.op_processor_clock();
  return turn ? (timeUsed.get(turn.id) ?? 0) + now - turn.since : now - timeOfThreads;
}

/** Makes the next `poll()` wait for `unpark` or the timeout. @param {number} id @param {number} timeout */
export function park(id, timeout) {
  endTurn();
  suspension = new Promise((resolve) => {
    const resume = () => {
      parked.delete(id);
      beginTurn(id);
      resolve(0);
    };
    const delay = timeout > 0 && wokenEarly.delete(id) ? 0 : timeout;
    parked.set(id, { resume, timer: delay === Infinity ? 0 : tasks.schedule(resume, delay), yielding: timeout === 0 });
  });
}

/** @param {number} id @param {boolean} first whether it goes ahead of all other work @returns {boolean} whether it was parked */
export function unpark(id, first = false) {
  const fiber = parked.get(id);
  if (!fiber) return false;
  if (fiber.yielding) wokenEarly.add(id);
  if (fiber.timer) tasks.cancel(fiber.timer);
  fiber.timer = tasks.schedule(fiber.resume, first ? -Infinity : 0);
  return true;
}

/** Starts a thread on a stack of its own. @param {number} id */
export function spawn(id) {
  countRivals(1);
  tasks.schedule(() => {
    timeUsed.set(id, 0);
    beginTurn(id);
    threadEntry.callPromising(id).finally(() => {
      endTurn();
      timeUsed.delete(id);
      wokenEarly.delete(id);
      countRivals(-1);
    });
  }, 0);
}
