// Saves Python's references to JavaScript values in an image (an interpreter saved as data) and restores them, for
// interpreter.js. Memory holds each reference as an index into one of Pyodide's two tables.
//
// Plain values come back, and so does an object that can be found again by a path of property names. Any other object
// raises when it is used.

/**
 * @typedef {null | { value: string | number | boolean } | { bigint: string } | { path: string[] } | { python: number }
 *   | { empty: true } | { lost: true }} SavedReference
 */

/**
 * Pyodide's table of immortal references, which are never freed, begins with its own constants. From this index on it
 * holds strings.
 */
const FIRST_STRING = 7;
/** The index, in the immortal table, of the map by which Pyodide gives one object the same reference each time. */
const KNOWN_OBJECTS = 1;
/** How many names below a root an object is looked for. */
const MAX_PATH_DEPTH = 2;

const throwLost = () => {
  throw new ReferenceError("this JavaScript object was lost when the session was restored");
};
/** Stands for an object that could not be restored. Any use of it throws. */
const LOST = new Proxy(function () {}, new Proxy({}, { get: () => throwLost }));

export class References {
  /**
   * @param {import("../types.js").Module} module
   * @param {Record<string, object>} roots the objects at which paths begin, by name
   */
  constructor(module, roots) {
    this.module = module;
    this.roots = roots;
    /** @type {Map<unknown, string[]>} */
    this.paths = new Map(Object.entries(roots).map(([name, root]) => [root, [name]]));
    this.depth = 0;
  }

  /**
   * Returns the property names that lead from a root to `wanted`, or undefined. The search is breadth first, and keeps
   * what it finds.
   * @param {unknown} wanted
   */
  pathOf(wanted) {
    for (; !this.paths.has(wanted) && this.depth < MAX_PATH_DEPTH; this.depth++) {
      for (const [parent, path] of [...this.paths].filter(([, path]) => path.length === this.depth + 1)) {
        for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(parent))) {
          const hasName = Object(value) === value && value !== LOST && !this.module.API.isPyProxy(value);
          if (hasName && !this.paths.has(value)) this.paths.set(value, [...path, name]);
        }
      }
    }
    return this.paths.get(wanted);
  }

  /** @param {any} value @returns {SavedReference} */
  describe(value) {
    if (value === null) return null;
    if (typeof value === "string" || typeof value === "boolean" || Number.isFinite(value)) return { value };
    if (typeof value === "bigint") return { bigint: String(value) };
    try {
      if (this.module.API.isPyProxy(value)) return { python: this.module.PyProxy_getPtr(value) };
      const isEmpty = Object.getPrototypeOf(value) === Object.prototype && Reflect.ownKeys(value).length === 0;
      const path = isEmpty ? this.paths.get(value) : this.pathOf(value);
      if (path) return { path };
      return isEmpty ? { empty: true } : { lost: true };
    } catch {
      // The value is a proxy that throws, such as one that was destroyed or was lost before.
      return { lost: true };
    }
  }

  /**
   * Returns the value that was saved. A proxy of a Python object is {@link LOST} until `restore` replaces it.
   * @param {SavedReference} description
   */
  revive(description) {
    if (description === null) return null;
    if ("value" in description) return description.value;
    if ("bigint" in description) return BigInt(description.bigint);
    if ("empty" in description) return {};
    if ("path" in description) {
      return description.path.reduce((/** @type {any} */ parent, name) => parent?.[name], this.roots) ?? LOST;
    }
    return LOST;
  }

  /** @param {import("./pieces.js").PieceWriter} writer */
  save(writer) {
    const { hiwire_table: table, hiwire_immortal_table: immortals } = this.module.mainExports;
    const entries = Array.from({ length: table.length }, (_, index) => this.describe(table.get(index)));
    if (entries.some((entry) => entry && "lost" in entry)) writer.isWhole = false;
    const strings = Array.from({ length: immortals.length - FIRST_STRING }, (_, index) =>
      immortals.get(FIRST_STRING + index),
    );
    return { entries, strings };
  }

  /** Memory must be in place, and Python must not have run since. @param {ReturnType<References["save"]>} saved */
  restore({ entries, strings }) {
    const { hiwire_table: table, hiwire_immortal_table: immortals } = this.module.mainExports;
    replaceEntries(immortals, FIRST_STRING, strings);
    immortals.get(KNOWN_OBJECTS).clear();
    replaceEntries(
      table,
      0,
      entries.map((entry) => this.revive(entry)),
    );
    // Proxies of Python objects come last, since making a proxy runs Python.
    entries.forEach(
      (entry, index) => entry && "python" in entry && table.set(index, this.module.pyproxy_new(entry.python)),
    );
  }
}

/**
 * Writes `values` from the index `first` on. A table cannot shrink, so any entries left over are emptied.
 * @param {import("../types.js").Table} table @param {number} first @param {unknown[]} values
 */
function replaceEntries(table, first, values) {
  table.grow(Math.max(0, first + values.length - table.length));
  for (let index = first; index < table.length; index++) table.set(index, values[index - first] ?? null);
}
