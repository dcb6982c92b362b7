// This interpreter's children (python/_sandbox/programs/), as their parent knows them: src/pool/children.rs runs them.

import * as fibers from "../runtime/fibers.js";
import { ops } from "../runtime/ops.js";
import { announceChange, listen } from "../fs/pipes.js";
import * as tasks from "../runtime/tasks.js";
import { call, EMPTY, report } from "../runtime/wire.js";
import { doErrand, mustWait } from "./parent_requests.js";

/**
 * @typedef {object} Child
 * @property {Record<number, number>} descriptors those that are held open here for it, by its own number for each
 * @property {number[]} catches the signals that it has handlers for
 * @property {number[]} signals those that it has yet to take
 * @property {unknown[]} installs the pip commands that it ran, for Python to repeat here
 * @property {number} [killedBy]
 * @property {number} [status] once it has ended
 */

/** @typedef {{ pid: number, id: number, message: any, blob: Uint8Array }} Errand */

const SIGKILL = 9;
/** What is held for children is kept clear of the numbers that the code sees. */
const FIRST_HELD = 256;

/** @type {Map<number, Child>} */
const children = new Map();
/** Errands that wait for a pipe. @type {Errand[]} */
let deferred = [];
let isRetryDue = false;
/** @type {import("../types.js").Pyodide} */
let pyodide;

/** The lowest number that a descriptor can be held at. */
export function freeDescriptor() {
  let descriptor = FIRST_HELD;
  while (pyodide.FS.streams[descriptor]) descriptor++;
  if (descriptor >= pyodide.FS.MAX_OPEN_FDS) throw new pyodide.FS.ErrnoError(pyodide.ERRNO_CODES.EMFILE);
  return descriptor;
}

/** @param {Errand} errand */
function attempt(errand) {
  const child = children.get(errand.pid);
  if (!child || child.status !== undefined) return;
  if (mustWait(pyodide, child, errand.message)) return void deferred.push(errand);
  const { blob = EMPTY, ...reply } = doErrand(pyodide, child, errand, freeDescriptor);
  report({ type: "errand_done", id: errand.id, reply: JSON.stringify(reply) }, blob);
}

function retryLater() {
  if (isRetryDue || !deferred.length) return;
  isRetryDue = true;
  tasks.schedule(() => {
    const errands = deferred;
    [deferred, isRetryDue] = [[], false];
    errands.forEach(attempt);
  }, 0);
}

/** @param {Child | undefined} child @param {number} status */
function end(child, status) {
  if (!child || child.status !== undefined) return;
  child.status = status === -SIGKILL ? -(child.killedBy ?? SIGKILL) : status;
  fibers.countRivals(-1);
  for (const descriptor of Object.values(child.descriptors)) {
    try {
      pyodide.FS.close(pyodide.FS.getStreamChecked(descriptor));
    } catch {
      // The code has closed it, or its mount is gone.
    }
  }
  deferred = deferred.filter(({ pid }) => children.get(pid) !== child);
  announceChange();
}

/** It is done as a task, since nothing may happen while Python stands still. @param {any} order @param {Uint8Array} blob */
export function receive({ type, child: pid, id, message, status }, blob) {
  tasks.schedule(() => (type === "errand" ? attempt({ pid, id, message: JSON.parse(message), blob }) : end(children.get(pid), status)), 0);
}

/** In a copy: the children stay with the original, so here they count as killed. */
export function endAll() {
  // Closing a file of a mount is a request, which a checkpoint may not make.
  for (const child of children.values()) if (child.status === undefined) tasks.schedule(() => end(child, -SIGKILL), 0);
}

export const save = () => [...children];

/** @param {[number, Child][]} saved */
export function restore(saved) {
  children.clear();
  [deferred, isRetryDue] = [[], false];
  for (const [pid, child] of saved) {
    children.set(pid, child);
    if (child.status === undefined) fibers.countRivals(1);
  }
  endAll();
}

/** @param {import("../types.js").Pyodide} interpreter */
export function serveChildren(interpreter) {
  pyodide = interpreter;
  listen(retryLater);
  const { FS } = pyodide;
  return {
    /**
     * @param {number} pid @param {string} program as JSON
     * @param {string} lent the JSON of each of the child's descriptors, with the one here that it stands for
     * @returns {string | undefined} an errno's name
     */
    startChild(pid, program, lent) {
      /** @type {[number, number][]} */
      const pairs = JSON.parse(lent);
      if (children.has(pid)) return "EEXIST";
      if (pairs.some(([, own]) => !FS.streams[own])) return "EBADF";
      const { code } = call({ start_child: { child: pid } }, ops.op_to_utf8(program));
      if (code) return code;
      const held = pairs.map(([theirs, own]) => [theirs, FS.dupStream(FS.streams[own], freeDescriptor()).fd]);
      children.set(pid, { descriptors: Object.fromEntries(held), catches: [], signals: [], installs: [] });
      fibers.countRivals(1);
      return undefined;
    },
    /** False if there is no such child. @param {number} pid @param {number} signal */
    signalChild(pid, signal) {
      const child = children.get(pid);
      if (!child || child.status !== undefined || !signal) return Boolean(child);
      if (child.catches.includes(signal)) {
        child.signals.push(signal);
        call({ interrupt_child: { child: pid } });
      } else {
        child.killedBy ??= signal;
        call({ kill_child: { child: pid } });
      }
      return true;
    },
    /** Forgets a child that has ended. With -1, any. @param {number} wanted @returns {string} JSON: it, null if none has, or false if there is none */
    reapChild(wanted) {
      const candidates = [...children].filter(([pid]) => wanted === -1 || pid === wanted);
      const [pid, child] = candidates.find(([, child]) => child.status !== undefined) ?? [0];
      children.delete(pid);
      return JSON.stringify(child ? { pid, status: child.status, installs: child.installs } : candidates.length > 0 && null);
    },
  };
}
