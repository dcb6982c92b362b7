// The global offset table: the addresses of the symbols that shared libraries take from one another. libraries.js puts
// it in place of Emscripten's.
//
// Emscripten's table gives an address to every export of every library, and scans them all after each library loads.
// That scan takes most of the time of a start and of a Python import. This table resolves only the symbols that are
// asked for, with the same results. Below, `table` is another one: WebAssembly's table of functions.

/**
 * Where a library's own functions are in the table: `elements` has the index of each, from the slot `base` on.
 * @typedef {{ base: number, elements: Uint32Array }} TableRange
 */
/** @typedef {Record<string, any>} Exports */

const UNRESOLVED = -1;

export class Symbols {
  /** @param {import("../types.js").Loader} emscriptenLoader @param {() => import("../types.js").Table} table */
  constructor(emscriptenLoader, table) {
    this.emscriptenLoader = emscriptenLoader;
    this.table = table;
    /**
     * The functions whose slots are known. Emscripten's `addFunction` updates this map too.
     * @type {WeakMap<Function, number>}
     */
    this.slots = new WeakMap();
    /** The first library to export each name. @type {Map<string, Exports>} */
    this.providers = new Map();
    /** @type {WeakMap<Exports, TableRange>} */
    this.tableRanges = new WeakMap();
    /** The global that holds each symbol's address, by name. @type {Map<string, { value: number }>} */
    this.entries = new Map();
    /** The names that have no address yet, and whether each must get one. @type {Map<string, boolean>} */
    this.unresolved = new Map();
  }

  /** @param {Exports} exports @param {TableRange} range */
  addLibrary(exports, range) {
    this.tableRanges.set(exports, range);
    for (const name in exports) if (!this.providers.has(name)) this.providers.set(name, exports);
  }

  /**
   * Returns the global that a library imports to learn a symbol's address.
   * @param {string} name
   * @param {boolean} isRequired
   */
  entry(name, isRequired) {
    if (!this.entries.has(name)) {
      const address = this.exportedAddress(name) ?? UNRESOLVED;
      this.entries.set(name, new WebAssembly.Global({ value: "i32", mutable: true }, address));
      if (address === UNRESOLVED) this.unresolved.set(name, false);
    }
    if (isRequired && this.unresolved.has(name)) this.unresolved.set(name, true);
    return this.entries.get(name);
  }

  /** Gives the remaining entries their addresses, once the library that imports them has added its own exports. */
  resolve() {
    let missing;
    for (const [name, isRequired] of this.unresolved) {
      const address = this.exportedAddress(name) ?? this.hostAddress(name);
      /** @type {{ value: number }} */ (this.entries.get(name)).value = address ?? 0;
      if (address === undefined && isRequired) {
        missing ??= name;
        this.entries.delete(name);
      }
    }
    this.unresolved.clear();
    if (missing) throw new Error(`Dynamic linking error: undefined symbol '${missing}'`);
  }

  /** Returns the address of a symbol that Emscripten's JavaScript provides. @param {string} name */
  hostAddress(name) {
    // The main module lists hundreds of WebGL functions. There is no WebGL here, and giving a JavaScript function an
    // address means compiling a small WebAssembly module.
    if (name.startsWith("emscripten_gl")) return 0;
    return this.addressOf(this.emscriptenLoader.resolveGlobalSymbol(name).sym);
  }

  /** @param {string} name */
  exportedAddress(name) {
    const provider = this.providers.get(name);
    return provider && !this.emscriptenLoader.isInternalSym(name) ? this.addressOf(provider[name], provider) : undefined;
  }

  /** @param {any} symbol a function, or data's address @param {Exports} [library] @returns {number | undefined} */
  addressOf(symbol, library) {
    if (typeof symbol !== "function") return symbol?.valueOf();
    return this.slotOf(symbol, library) ?? this.emscriptenLoader.addFunction(symbol, symbol.sig);
  }

  /**
   * Returns a function's slot in the table, if it has one. A function must have one address only, so the slot that its
   * library gave it comes before a new one.
   * @param {Function} exported
   * @param {Exports} [library]
   * @returns {number | undefined}
   */
  slotOf(exported, library) {
    const range = library && this.tableRanges.get(library);
    if (range && !this.slots.has(exported)) {
      // A WebAssembly function's name is its index.
      const index = range.elements.indexOf(Number(exported.name));
      if (index >= 0 && this.table().get(range.base + index) === exported) this.slots.set(exported, range.base + index);
    }
    return this.slots.get(exported);
  }
}
