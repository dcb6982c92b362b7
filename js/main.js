// The entry points that the process calls (src/guest/engine.rs).

import { makeSnapshot, restore } from "./boot.js";
import * as fibers from "./fibers.js";
import { serveFloatLoops } from "./float_loops.js";
import { redirectConsole } from "./globals.js";
import { createHost, receive } from "./host.js";
import { mountAll } from "./mounts.js";
import { patchNumpyOnLoad } from "./numpy_patch.js";
import { ops } from "./ops.js";
import { rearm, serveChecks } from "./overflow.js";
import * as tasks from "./tasks.js";
import { serveWheels } from "./wheels.js";
import { EMPTY, output, report } from "./wire.js";
import { watchWrites } from "./writes.js";

/** @param {any} error */
function die(error) {
  if (error?.name === "Exit" || error?.name === "ExitStatus") ops.op_exit(error.status);
  const message = String(error).slice(0, 2000).toWellFormed();
  // V8's error has no code. Python's comes when even the cell runner has no room left.
  report({ type: "fatal", message, out_of_memory: /allocation failed|MemoryError\s*$/.test(message) });
  ops.op_exit(1);
}

/**
 * @param {string} order the JSON of the order to boot
 * @param {ArrayBuffer | undefined} snapshot
 * @returns {Promise<Uint8Array>} the byte that the signal handler sets
 */
export async function boot(order, snapshot) {
  if (!snapshot) {
    report({ type: "snapshot" }, await makeSnapshot());
    return ops.op_exit(0);
  }
  const pyodide = await restore(snapshot);
  snapshot.transfer(0);
  pyodide.setStdin({ read: () => 0 });
  pyodide.setStdout({ write: (/** @type {Uint8Array} */ bytes) => output("stdout", bytes) });
  pyodide.setStderr({ write: (/** @type {Uint8Array} */ bytes) => output("stderr", bytes) });
  // Pyodide's own handler would tell the user to report a bug to its maintainers.
  pyodide._api.fatal_error = die;
  const { mounts, timezone, max_memory } = JSON.parse(order);
  mountAll(pyodide, mounts);
  patchNumpyOnLoad();
  fibers.install(pyodide._module);

  const python = pyodide.pyimport("_sandbox.main");
  const loops = { ...serveChecks(pyodide._module), ...serveFloatLoops(pyodide._module) };
  const services = { ...serveWheels(pyodide), ...watchWrites(pyodide), ...loops };
  const settings = { timezone: timezone ?? undefined, maxMemory: max_memory };
  const host = createHost(python.thread_entry.copy(), { ...services, ...settings });
  python.attach(host);
  python.serve.callPromising().then(die, die);
  redirectConsole((line) => output("stderr", ops.op_to_utf8(`${line}\n`)));
  return fibers.pollingSwitch();
}

/** @param {string} header @param {ArrayBuffer | undefined} blob */
export function deliver(header, blob) {
  rearm();
  receive(header, blob ? new Uint8Array(blob) : EMPTY);
}

export function turn() {
  try {
    tasks.runOne();
  } catch (error) {
    console.error(String(error));
  }
}

export const delay = tasks.delay;
