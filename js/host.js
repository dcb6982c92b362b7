// What Python sees of its host (python/_sandbox/host.py), and the orders that wait for it.

import * as fibers from "./fibers.js";
import { ops } from "./ops.js";
import { failAll, requests, settle } from "./requests.js";
import { strftime } from "./strftime.js";
import * as tasks from "./tasks.js";
import { EMPTY, mute, report } from "./wire.js";
import { setZone } from "./zone.js";

/** @type {{ header: string, blob: Uint8Array }[]} */
const inbox = [];
let mainThread = 0;
/** @type {Uint8Array} */
let input = EMPTY;
let isRehearsal = false;

/** @param {string} header @param {Uint8Array} blob */
export function receive(header, blob) {
  const { type, id } = JSON.parse(header);
  if (type === "answer" || type === "refusal") return settle(id, { header, blob });
  if (type === "forked") return failAll();
  if (type === "task") inbox.push({ header, blob });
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
  if (!isRehearsal) report({ type: "started" });
  return order.header;
}

/** @param {boolean} busy whether Python has left work behind @param {string} ending as JSON */
function endTask(busy, ending = '{"kind":"returned"}') {
  input = EMPTY;
  mute(false);
  if (!isRehearsal) ops.op_send(`{"type":"done","ending":${ending},"busy":${busy || !tasks.isEmpty()}}`, EMPTY);
  tasks.hold(true);
}

/** @param {import("./types.js").Entry} threadEntry @param {object} services */
export function createHost(threadEntry, services) {
  return {
    ...services,
    ...requests,
    /** @param {number} id */
    setMainThread: (id) => void (mainThread = id),
    /** @param {number} id */
    spawn: (id) => fibers.spawn(threadEntry, id),
    park: fibers.park,
    unpark: fibers.unpark,
    takeInterrupt: fibers.takeInterrupt,
    deferInterrupt: fibers.deferInterrupt,
    optimise: ops.op_optimise,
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
