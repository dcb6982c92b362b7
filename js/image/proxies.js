// JavaScript's references into Python, which are Pyodide's proxies. Restoring an image (an interpreter saved as data)
// replaces Python's memory, so interpreter.js has this file drop the old proxies and make new ones.

/** Counts restores. A proxy of an earlier generation points into memory that has been replaced. */
let generation = 0;

/**
 * Replaces `FinalizationRegistry`, through which Pyodide releases a proxy's object. It never releases what was
 * registered before the last restore.
 * @extends {FinalizationRegistry<any>}
 */
export class GenerationalRegistry extends FinalizationRegistry {
  /** @param {(held: unknown) => void} release */
  constructor(release) {
    super((entry) => entry.generation === generation && release(entry.held));
  }

  /** @param {WeakKey} target @param {unknown} held @param {WeakKey} [token] */
  register(target, held, token) {
    super.register(target, { held, generation }, token);
  }
}

/** The modules that Pyodide's API holds, by the API's name for each. */
const MODULES = {
  importlib: "importlib",
  os: "os",
  package_loader: "pyodide._package_loader",
  pyodide_code: "pyodide.code",
  pyodide_ffi: "pyodide.ffi",
  pyodide_py: "pyodide",
  sys: "sys",
};

/**
 * Makes a property whose value is worked out at its first use.
 * @param {object} owner
 * @param {string} name
 * @param {() => unknown} make
 */
function defineLazily(owner, name, make) {
  /** @type {unknown} */
  let value;
  Object.defineProperty(owner, name, { get: () => (value ??= make()), configurable: true, enumerable: true });
}

/** Abandons all existing proxies. Call this before memory is replaced. */
export function dropProxies() {
  generation++;
}

/**
 * Does for a restored Python what Pyodide's `finalizeBootstrap` does for a new one, and changes nothing in it.
 * @param {import("../types.js").Pyodide} pyodide
 */
export function connect(pyodide) {
  const { _module: module, _api: api } = pyodide;
  module._jslib_init_buffers();
  if (module._init_pyodide_proxy() !== 0) throw new Error("Pyodide's own module is missing");
  defineLazily(api, "pyodide_base", () => api._pyodide._base);
  for (const [name, path] of Object.entries(MODULES)) defineLazily(api, name, () => pyodide.pyimport(path));
  const [main, builtins] = ["__main__", "builtins"].map((name) => () => pyodide.pyimport(name).__dict__);
  defineLazily(api, "globals", () => api.wrapPythonGlobals(main(), builtins()));
  defineLazily(api, "runPythonInternal_dict", () => api.pyodide_base.eval_code("{}"));
  for (const name of ["globals", "pyodide_py"]) defineLazily(pyodide, name, () => api[name]);
}
