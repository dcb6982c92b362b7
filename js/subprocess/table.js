// The parent's table of its child processes, each a Python in a process of its own.
// python/_sandbox/programs/children.py starts, signals and reaps them through this file, and the server runs them
// (src/pool/subprocess/table.rs). A child reaches its streams and its parent's files by parent requests, which are
// called "errand" on the wire.

import * as fibers from "../runtime/fibers.js";
import { ops } from "../runtime/ops.js";
import { notifyStreamChange, setStreamChangeListener } from "../fs/pipes.js";
import * as tasks from "../runtime/tasks.js";
import { EMPTY, report, requestSync } from "../runtime/wire.js";
import { handleParentRequest, mustWait } from "./parent_requests.js";

/** @typedef {import("./parent_requests.js").Child} Child */
/** @typedef {import("./parent_requests.js").ParentRequest} ParentRequest */

const SIGKILL = 9;
/** The descriptors that are held open for children start here, clear of the numbers that the user's code sees. */
const FIRST_HELD_DESCRIPTOR = 256;

/** @type {Map<number, Child>} */
const children = new Map();
/** Parent requests that wait for a pipe. @type {ParentRequest[]} */
let deferred = [];
let isRetryDue = false;
/** @type {import("../types.js").Pyodide} */
let pyodide;

/** Returns the lowest unused number at which a descriptor can be held for a child. */
function freeDescriptor() {
  let descriptor = FIRST_HELD_DESCRIPTOR;
  while (pyodide.FS.streams[descriptor]) descriptor++;
  if (descriptor >= pyodide.FS.MAX_OPEN_FDS) throw new pyodide.FS.ErrnoError(pyodide.ERRNO_CODES.EMFILE);
  return descriptor;
}

/** @param {ParentRequest} request */
function answerOrDefer(request) {
  const child = children.get(request.pid);
  if (!child || child.status !== undefined) return;
  if (mustWait(pyodide, child, request.message)) return void deferred.push(request);
  const { blob = EMPTY, ...reply } = handleParentRequest(pyodide, child, request, freeDescriptor);
  report({ type: "errand_done", id: request.id, reply: JSON.stringify(reply) }, blob);
}

function retryLater() {
  if (isRetryDue || !deferred.length) return;
  isRetryDue = true;
  tasks.schedule(() => {
    const requests = deferred;
    [deferred, isRetryDue] = [[], false];
    requests.forEach(answerOrDefer);
  }, 0);
}

/**
 * Records a child's exit status, and closes the descriptors that were held for it.
 * @param {Child | undefined} child
 * @param {number} status
 */
function markEnded(child, status) {
  if (!child || child.status !== undefined) return;
  child.status = status === -SIGKILL ? -(child.killedBy ?? SIGKILL) : status;
  fibers.adjustConcurrentCount(-1);
  for (const descriptor of Object.values(child.descriptors)) {
    try {
      pyodide.FS.close(pyodide.FS.getStreamChecked(descriptor));
    } catch {
      // The user's code has closed the descriptor, or its mount is gone.
    }
  }
  deferred = deferred.filter(({ pid }) => children.get(pid) !== child);
  notifyStreamChange();
}

/**
 * Handles a child's request, or the news that a child has ended. The work is queued, since nothing may happen while
 * Python is paused.
 * @param {any} order
 * @param {Uint8Array} blob
 */
export function receive({ type, child: pid, id, message, status }, blob) {
  tasks.schedule(() => {
    if (type === "errand") answerOrDefer({ pid, id, message: JSON.parse(message), blob });
    else markEnded(children.get(pid), status);
  }, 0);
}

/**
 * Counts all running children as killed. A fork or a restored image calls this, since the children stay with the
 * original process.
 */
export function endAll() {
  // The work is queued, since closing a file of a mount is a request, which a checkpoint may not make.
  for (const child of children.values()) {
    if (child.status === undefined) tasks.schedule(() => markEnded(child, -SIGKILL), 0);
  }
}

export const save = () => [...children];

/** @param {[number, Child][]} saved */
export function restore(saved) {
  children.clear();
  [deferred, isRetryDue] = [[], false];
  for (const [pid, child] of saved) {
    children.set(pid, child);
    if (child.status === undefined) fibers.adjustConcurrentCount(1);
  }
  endAll();
}

/** Returns this file's members of Python's `host.js`. @param {import("../types.js").Pyodide} interpreter */
export function setUpChildren(interpreter) {
  pyodide = interpreter;
  setStreamChangeListener(retryLater);
  const { FS } = pyodide;
  return {
    /**
     * @param {number} pid
     * @param {string} program as JSON
     * @param {string} inherited the JSON of each of the child's descriptors, with the parent's descriptor that it
     *   stands for
     * @returns {string | undefined} an errno's name, if the child was not started
     */
    startChild(pid, program, inherited) {
      /** @type {[number, number][]} */
      const pairs = JSON.parse(inherited);
      if (children.has(pid)) return "EEXIST";
      if (pairs.some(([, parentDescriptor]) => !FS.streams[parentDescriptor])) return "EBADF";
      const { code } = requestSync({ start_child: { child: pid } }, ops.op_to_utf8(program));
      if (code) return code;
      const held = pairs.map(([childDescriptor, parentDescriptor]) => [
        childDescriptor,
        FS.dupStream(FS.streams[parentDescriptor], freeDescriptor()).fd,
      ]);
      children.set(pid, { descriptors: Object.fromEntries(held), catches: [], signals: [], installs: [] });
      fibers.adjustConcurrentCount(1);
      return undefined;
    },
    /**
     * Sends a signal to a child. Returns false if there is no such child.
     * @param {number} pid
     * @param {number} signal
     */
    signalChild(pid, signal) {
      const child = children.get(pid);
      if (!child || child.status !== undefined || !signal) return Boolean(child);
      if (child.catches.includes(signal)) {
        child.signals.push(signal);
        requestSync({ interrupt_child: { child: pid } });
      } else {
        child.killedBy ??= signal;
        requestSync({ kill_child: { child: pid } });
      }
      return true;
    },
    /**
     * Removes a child that has ended from the table.
     * @param {number} wanted a pid, or -1 for any child
     * @returns {string} JSON: the ended child, null if it is still running, or false if there is no such child
     */
    reapChild(wanted) {
      const candidates = [...children].filter(([pid]) => wanted === -1 || pid === wanted);
      const [pid, child] = candidates.find(([, child]) => child.status !== undefined) ?? [0];
      children.delete(pid);
      return JSON.stringify(
        child ? { pid, status: child.status, installs: child.installs } : candidates.length > 0 && null,
      );
    },
  };
}
