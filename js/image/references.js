// Python's references into JavaScript. Memory holds each as a place in one of Pyodide's two tables.
//
// What can be found again by its name comes back, and so do plain values. Anything else raises when it is used.

/**
 * @typedef {null | { value: string | number | boolean } | { bigint: string } | { path: string[] } | { python: number }
 *   | { empty: true } | { lost: true }} Description
 */

/** The table of those that are never freed begins with Pyodide's own constants. The rest are strings. */
const FIRST_STRING = 7;
/** In that table: the map by which Pyodide gives one object the same reference each time. */
const KNOWN_OBJECTS = 1;
/** How many names below a root an object is looked for. */
const DEPTH = 2;

const refuse = () => {
  throw new ReferenceError("this JavaScript object was lost when the session was restored");
};
const LOST = new Proxy(function () {}, new Proxy({}, { get: () => refuse }));

export class References {
  /** @param {import("../types.js").Module} module @param {Record<string, object>} roots */
  constructor(module, roots) {
    this.module = module;
    this.roots = roots;
    /** @type {Map<unknown, string[]>} */
    this.paths = new Map(Object.entries(roots).map(([name, root]) => [root, [name]]));
    this.depth = 0;
  }

  /** Names ever more objects, nearest to the roots first, until `wanted` is among them. @param {unknown} wanted */
  pathOf(wanted) {
    for (; !this.paths.has(wanted) && this.depth < DEPTH; this.depth++) {
      for (const [parent, path] of [...this.paths].filter(([, path]) => path.length === this.depth + 1)) {
        for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(parent))) {
          const hasName = Object(value) === value && value !== LOST && !this.module.API.isPyProxy(value);
          if (hasName && !this.paths.has(value)) this.paths.set(value, [...path, name]);
        }
      }
    }
    return this.paths.get(wanted);
  }

  /** @param {any} value @returns {Description} */
  describe(value) {
    if (value === null) return null;
    if (typeof value === "string" || typeof value === "boolean" || Number.isFinite(value)) return { value };
    if (typeof value === "bigint") return { bigint: String(value) };
    try {
      if (this.module.API.isPyProxy(value)) return { python: this.module.PyProxy_getPtr(value) };
      const isEmpty = Object.getPrototypeOf(value) === Object.prototype && Reflect.ownKeys(value).length === 0;
      const path = isEmpty ? this.paths.get(value) : this.pathOf(value);
      return path ? { path } : isEmpty ? { empty: true } : { lost: true };
    } catch {
      // It is a proxy that refuses, such as one that was destroyed or was lost before.
      return { lost: true };
    }
  }

  /** @param {Description} description */
  revive(description) {
    if (description === null) return null;
    if ("value" in description) return description.value;
    if ("bigint" in description) return BigInt(description.bigint);
    if ("empty" in description) return {};
    if ("path" in description) return description.path.reduce((/** @type {any} */ parent, name) => parent?.[name], this.roots) ?? LOST;
    return LOST;
  }

  /** @param {import("./pieces.js").PieceWriter} writer */
  save(writer) {
    const { hiwire_table: table, hiwire_immortal_table: immortals } = this.module.mainExports;
    const entries = Array.from({ length: table.length }, (_, place) => this.describe(table.get(place)));
    if (entries.some((entry) => entry && "lost" in entry)) writer.isWhole = false;
    const strings = Array.from({ length: immortals.length - FIRST_STRING }, (_, at) => immortals.get(FIRST_STRING + at));
    return { entries, strings };
  }

  /** Memory must be in place, and Python must not have run since. @param {ReturnType<References["save"]>} saved */
  restore({ entries, strings }) {
    const { hiwire_table: table, hiwire_immortal_table: immortals } = this.module.mainExports;
    replaceEntries(immortals, FIRST_STRING, strings);
    immortals.get(KNOWN_OBJECTS).clear();
    replaceEntries(table, 0, entries.map((entry) => this.revive(entry)));
    // These come last, since making a proxy runs Python.
    entries.forEach((entry, place) => entry && "python" in entry && table.set(place, this.module.pyproxy_new(entry.python)));
  }
}

/**
 * A table cannot shrink, so any places left over are emptied.
 * @param {import("../types.js").Table} table @param {number} first @param {unknown[]} values
 */
function replaceEntries(table, first, values) {
  table.grow(Math.max(0, first + values.length - table.length));
  for (let place = first; place < table.length; place++) table.set(place, values[place - first] ?? null);
}
