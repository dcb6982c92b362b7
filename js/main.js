// The entry points that the process calls (src/guest/engine.rs).

import { startWithoutPython, startWithPython } from "./boot.js";
import { serveParent } from "./subprocess/parent.js";
import { serveChildren } from "./subprocess/table.js";
import { serveDiskUsage } from "./fs/disk_usage.js";
import * as fibers from "./runtime/fibers.js";
import { serveFloatLoops } from "./numpy/float_loops.js";
import { serveFreeMemory } from "./runtime/free_memory.js";
import { redirectConsole } from "./globals.js";
import { wasRefusedMemory } from "./runtime/heap_growth.js";
import { createHost, receive } from "./host.js";
import { serveIconv } from "./libc/iconv.js";
import { restore, save } from "./image/interpreter.js";
import { References } from "./image/references.js";
import { serveBlas } from "./numpy/kernels/blas.js";
import { serveKernels } from "./numpy/kernels/loops.js";
import { serveSums } from "./numpy/kernels/sums.js";
import { serveLocks } from "./fs/locks.js";
import { serveMounts } from "./fs/mounts.js";
import { ops } from "./runtime/ops.js";
import { serveOverflowChecks } from "./numpy/overflow.js";
import { servePromotion } from "./numpy/promotion.js";
import { serveErrorHooks } from "./wasm/error_hook.js";
import { servePipes } from "./fs/pipes.js";
import { serveSqlite } from "./libc/sqlite.js";
import * as tasks from "./runtime/tasks.js";
import { serveWheels } from "./fs/wheels.js";
import { countOrder, EMPTY, output, report } from "./runtime/wire.js";
import { watchWrites } from "./fs/writes.js";

/** @type {import("./image/interpreter.js").Interpreter} */
let interpreter;
/**
 * What the server has said that an image must not decide.
 * @type {{ timezone: string | null, max_memory: number, environment: Record<string, string> }}
 */
let settings;

/** @param {any} error */
function die(error) {
  if (error?.name === "Exit" || error?.name === "ExitStatus") ops.op_exit(error.status);
  const message = String(error?.name === "ErrnoError" ? `file error ${error.errno}` : error).slice(0, 2000).toWellFormed();
  // V8's error has no code. Python's comes when even the cell runner has no room left.
  report({ type: "fatal", message, out_of_memory: wasRefusedMemory() || /allocation failed|MemoryError\s*$/.test(message) });
  ops.op_exit(1);
}

/** @param {import("./types.js").Pyodide} pyodide */
function connectStreams(pyodide) {
  pyodide.setStdin({ read: () => 0 });
  pyodide.setStdout({ write: (/** @type {Uint8Array} */ bytes) => output("stdout", bytes) });
  pyodide.setStderr({ write: (/** @type {Uint8Array} */ bytes) => output("stderr", bytes) });
}

/**
 * @param {string} header the JSON of the order to boot
 * @param {import("./boot.js").Glue} glue
 * @returns {Promise<Uint8Array>} the byte that the signal handler sets
 */
export async function boot(header, glue) {
  const order = (settings = JSON.parse(header));
  const makesImage = order.role === "image_maker";
  // It runs Python for seconds, which is time enough for V8's optimiser to pay.
  if (makesImage) ops.op_optimise(true);
  const pyodide = await (makesImage ? startWithPython(glue) : startWithoutPython(glue));
  connectStreams(pyodide);
  // Pyodide's own handler would tell the user to report a bug to its maintainers.
  pyodide._api.fatal_error = die;
  fibers.install(pyodide._module);

  const integers = { ...serveOverflowChecks(pyodide._module), ...servePromotion(pyodide._module), ...serveErrorHooks(pyodide._module) };
  const loops = { ...integers, ...serveFloatLoops(pyodide._module), ...serveKernels(pyodide._module) };
  const addBlas = serveBlas(pyodide._module);
  const { addSums, widenDot } = serveSums(pyodide._module);
  if (makesImage) {
    addBlas();
    addSums();
  }
  const mounts = serveMounts(pyodide, order.mounts);
  const files = { ...serveWheels(pyodide), ...watchWrites(pyodide), ...serveLocks(pyodide), ...servePipes(pyodide) };
  serveDiskUsage(pyodide, order.max_memory);
  const family = { ...serveChildren(pyodide), ...serveParent(pyodide, order.mounts) };
  const memory = serveFreeMemory(pyodide._module);
  const libraries = { ...serveSqlite(pyodide._module), ...serveIconv(), widenDot };
  const host = createHost({ writableHandles: mounts.writableHandles, ...files, ...family, ...memory, ...loops, ...libraries });
  const references = new References(pyodide._module, { host, ops, pyodide, api: pyodide._api, globalThis });
  interpreter = { pyodide, mounts, references };
  if (makesImage) pyodide.pyimport("_sandbox.main").prepare(host);
  redirectConsole((line) => output("stderr", ops.op_to_utf8(`${line}\n`)));
  return fibers.pollingSwitch();
}

/** Starts the main thread of a Python that has just been restored. */
function serve() {
  const python = interpreter.pyodide.pyimport("_sandbox.main");
  fibers.setThreadEntry(python.thread_entry.copy());
  python.serve.callPromising(settings.timezone ?? undefined, settings.max_memory, JSON.stringify(settings.environment)).then(die, die);
}

/** @param {string} header @param {ArrayBuffer | undefined} buffer */
export function deliver(header, buffer) {
  const [order, blob] = [JSON.parse(header), buffer ? new Uint8Array(buffer) : EMPTY];
  countOrder();
  try {
    if (order.type === "save") {
      save(interpreter, blob);
    } else if (order.type === "restore") {
      restore(interpreter, blob);
      serve();
    } else {
      receive(order, { header, blob });
    }
  } catch (error) {
    die(error);
  }
}

export function turn() {
  try {
    tasks.runOne();
  } catch (error) {
    console.error(String(error));
  }
}

export const delay = tasks.delay;
