// Starts Pyodide, either afresh to make a snapshot or from that snapshot.

import "./globals.js";
import createPyodideModule from "../pyodide/pyodide.asm.mjs";
import { loadPyodide } from "../pyodide/pyodide.mjs";
import { clockImports } from "./clock.js";
import { floatFlagImports } from "./float_flags.js";
import { ops } from "./ops.js";
import { strftimeImports } from "./strftime.js";
import { zoneImports } from "./zone.js";

/** Pyodide's own package loader is not used, so it needs to know no packages. */
const LOCK = { info: JSON.parse(ops.op_from_utf8(ops.op_asset("lock-info.json"))), packages: {} };
const [MAJOR, MINOR] = LOCK.info.python.split(".");
const SOURCES = `/lib/python${MAJOR}.${MINOR}/site-packages`;

/**
 * Emscripten's module, with our functions in place of some of its C library's. Compiled packages get them too.
 * @param {{ instantiateWasm(imports: { env: Record<string, any> }, receive: unknown): unknown }} settings
 */
function createModule(settings) {
  const { instantiateWasm } = settings;
  // Emscripten makes its module out of the settings.
  const module = () => /** @type {any} */ (settings);
  settings.instantiateWasm = (imports, receive) => {
    const { env } = imports;
    const ours = { ...clockImports(module), ...zoneImports(module), ...strftimeImports(module), ...floatFlagImports(module, env) };
    for (const [name, body] of Object.entries(ours)) env[name] = Object.assign(body, { sig: env[name]?.sig });
    return instantiateWasm(imports, receive);
  };
  return createPyodideModule(settings);
}

/** @param {object} options @returns {Promise<import("./types.js").Pyodide>} */
async function load(options) {
  const pyodide = await loadPyodide({
    indexURL: "/",
    lockFileContents: LOCK,
    createPyodideModule: createModule,
    env: { HOME: "/home/pyodide", PYTHONINSPECT: "", PYTHONDONTWRITEBYTECODE: "1", MPLBACKEND: "agg", USER: "pyodide" },
    _sysExecutable: "/usr/bin/python",
    ...options,
  });
  // A snapshot holds memory, not files.
  for (const path of ops.op_sources()) {
    pyodide.FS.mkdirTree(pyodide.PATH.dirname(`${SOURCES}/${path}`));
    pyodide.FS.writeFile(`${SOURCES}/${path}`, ops.op_asset(path), { canOwn: true });
  }
  return pyodide;
}

export async function makeSnapshot() {
  const pyodide = await load({ _makeSnapshot: true });
  pyodide.runPython("__import__('_sandbox.main').main.prepare()");
  return pyodide.makeMemorySnapshot();
}

/** @param {ArrayBuffer} snapshot */
export function restore(snapshot) {
  return load({
    _loadSnapshot: snapshot,
    /** Pyodide copies a snapshot in without making room for it. @param {any} settings */
    async createPyodideModule(settings) {
      const module = await createModule(settings);
      if (snapshot.byteLength > module.HEAPU8.length + 65536) module.growMemory(snapshot.byteLength);
      return module;
    },
  });
}
