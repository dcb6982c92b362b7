// What Python sees of its host (python/_sandbox/host.py), and the orders that wait for it.

import * as children from "./subprocess/table.js";
import * as fibers from "./runtime/fibers.js";
import { forgetRefusals, wasRefusedMemory } from "./runtime/heap_growth.js";
import { ops } from "./runtime/ops.js";
import { failAll, requests, settle } from "./runtime/requests.js";
import { strftime } from "./libc/strftime.js";
import * as tasks from "./runtime/tasks.js";
import { EMPTY, mute, report } from "./runtime/wire.js";
import { setZone } from "./libc/zone.js";

/** @type {{ header: string, blob: Uint8Array }[]} */
const inbox = [];
let mainThread = 0;
/** @type {Uint8Array} */
let input = EMPTY;
let isRehearsal = false;
// These two say what V8 has compiled, so they stay with the process when its Python is replaced.
let hasOptimised = false;
/** @type {Set<string>} */
const exercised = new Set();

/** @param {{ type: string, id: number }} order @param {{ header: string, blob: Uint8Array }} frame */
export function receive(order, frame) {
  const { type, id } = order;
  if (type === "errand" || type === "child_ended") return children.receive(order, frame.blob);
  if (type === "answer" || type === "refusal") return settle(id, frame);
  if (type === "forked") return void [failAll(), children.endAll()];
  if (type === "task") inbox.push(frame);
  if (type === "task" || type === "resume") tasks.hold(false);
  if (!tasks.isHeld()) fibers.unpark(mainThread, true);
}

/** The next task's JSON, if there is one. */
function startTask() {
  const order = inbox.shift();
  if (!order) return undefined;
  input = order.blob;
  isRehearsal = JSON.parse(order.header).task === "rehearsal";
  mute(isRehearsal);
  fibers.takeInterrupt();
  forgetRefusals();
  if (!isRehearsal) report({ type: "started" });
  return order.header;
}

/** @param {boolean} busy whether Python has left work behind @param {string} ending as JSON */
function endTask(busy, ending = '{"kind":"returned"}') {
  input = EMPTY;
  mute(false);
  if (!isRehearsal) ops.op_send(`{"type":"done","ending":${ending},"busy":${busy || !tasks.isEmpty()}}`, EMPTY);
  isRehearsal = false;
  tasks.hold(true);
}

/** @param {object} services */
export function createHost(services) {
  return {
    ...services,
    ...requests,
    /** @param {number} id */
    setMainThread: (id) => void (mainThread = id),
    spawn: fibers.spawn,
    park: fibers.park,
    unpark: fibers.unpark,
    takeInterrupt: fibers.takeInterrupt,
    deferInterrupt: fibers.deferInterrupt,
    /** @param {boolean} on */
    optimise(on) {
      hasOptimised ||= on;
      ops.op_optimise(on);
    },
    hasOptimised: () => hasOptimised,
    /** Whether this process has yet to do the exercise of that name. @param {string} name */
    isFirstTime: (name) => !exercised.has(name) && Boolean(exercised.add(name)),
    wasRefusedMemory,
    /** The JSON of `[data_stack]` in pyodide-packages/imports.toml. */
    dataStack: () => ops.op_from_utf8(ops.op_asset("data-stack.json")),
    setZone,
    /** @param {string} format @param {string} zone @param {number[]} tm */
    strftime: (format, zone, ...tm) => strftime(format, tm, zone),
    startTask,
    taskInput: () => input,
    endTask,
    /** @param {string} header @param {Uint8Array} blob */
    send: (header, blob = EMPTY) => ops.op_send(header, blob),
    tls: ops.op_tls,
    // Hiding these would protect nothing, and the containment tests call each.
    ops,
  };
}
