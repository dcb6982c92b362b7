// Emscripten's dynamic loader, with its steps journalled so that a restore can load the same libraries in the same
// places. pyodide-packages/glue.toml has it call these.

import { patched } from "./library_patches.js";
import { ops } from "../runtime/ops.js";
import { WasmFile } from "../wasm/binary_format.js";
import * as journal from "../wasm/function_table.js";
import { free } from "./pieces.js";
import { Symbols } from "./symbols.js";

/** A library's exports that only write to memory. */
const INITIALISERS = ["__wasm_apply_data_relocs", "__wasm_call_ctors"];
/** The first slot of the main module's functions. */
const MAIN_BASE = 1;

/** @typedef {{ module: object, elements: Uint32Array, summary?: import("./pieces.js").Summary }} Library */

/** All that were compiled, in order. An image holds their code, as a file can change after it was loaded. @type {Library[]} */
const libraries = [];
/** During a restore, reads the code of the library with that number. @type {((number: number) => Uint8Array) | null} */
let readSaved = null;
/** The elements of the modules that are being loaded: the main one, and then each that needs the next. @type {Uint32Array[]} */
const loading = [];
/** @type {Symbols} */
let symbols;

/** Call this before the main module is instantiated. @param {Uint8Array} bytes */
export function expectMainModule(bytes) {
  loading.push(new WasmFile(bytes).elements());
}

/** @param {Uint8Array} bytes */
function compile(bytes) {
  return libraries.push({ module: new WebAssembly.Module(bytes), elements: new WasmFile(bytes).elements() }) - 1;
}

/** @param {() => Uint8Array | Int8Array} readFile @param {(module: object) => unknown} instantiate */
function loadLibrary(readFile, instantiate) {
  const number = journal.fact(() => {
    const { buffer, byteOffset, byteLength } = readFile();
    return compile(patched(new Uint8Array(buffer, byteOffset, byteLength)));
  });
  if (readSaved) compile(readSaved(number));
  loading.push(libraries[number].elements);
  try {
    return instantiate(libraries[number].module);
  } finally {
    loading.pop();
  }
}

/** @param {() => import("../types.js").Module} module @param {import("../types.js").Loader} emscriptens */
function adaptLoader(module, emscriptens) {
  const table = () => module().wasmTable;
  journal.watchTable(table);
  symbols = new Symbols(emscriptens, table);
  let base = MAIN_BASE;

  /** @param {string} path @param {import("../types.js").LoadFlags} flags @param {number} handle */
  const open = (path, flags, handle) => emscriptens.loadDynamicLibrary(path, flags, flags.global ? null : {}, handle);
  const journalledOpen = journal.journalled("open", open);

  return {
    /** @type {import("../types.js").Loader["loadDynamicLibrary"]} */
    loadDynamicLibrary(path, flags = { global: true, nodelete: true }, scope, handle = 0) {
      if (journal.isInAction()) return emscriptens.loadDynamicLibrary(path, flags, scope, handle);
      // Nothing else may come between the steps of an action, so none is asynchronous.
      const load = () => journalledOpen(path, { ...flags, loadAsync: false }, handle);
      return flags.loadAsync ? Promise.try(load) : load();
    },
    /** @param {string} name @param {object} paths */
    findLibraryFS: (name, paths) => journal.fact(() => emscriptens.findLibraryFS(name, paths)),
    /** @param {number} size */
    getMemory: (size) => journal.fact(() => emscriptens.getMemory(size)),
    /** @param {object} exports @param {number} memoryBase */
    relocateExports(exports, memoryBase) {
      const relocated = emscriptens.relocateExports(exports, memoryBase);
      for (const name of INITIALISERS.filter((name) => name in relocated)) {
        const initialiser = relocated[name];
        relocated[name] = () => journal.runLibraryCode(initialiser);
      }
      return relocated;
    },
    // A slot that is used again would make the table depend on what was freed, which is not journalled.
    getEmptyTableSlot: () => table().grow(1),
    functionsInTableMap: symbols.slots,
    /** Emscripten calls this just before `updateGOT`. @param {number} first */
    updateTableMap: (first) => void (base = first),
    /** @param {object} exports */
    updateGOT: (exports) => symbols.addLibrary(exports, { base, elements: loading[loading.length - 1] }),
    GOTHandler: {
      /** @param {Set<string>} weak @param {string} name */
      get: (weak, name) => symbols.entry(name, !weak.has(name)),
    },
    reportUndefinedSymbols: () => symbols.resolve(),
  };
}

/** What the patched glue looks for in its module. @param {() => import("../types.js").Module} module */
export function loaderHooks(module) {
  return { loadLibrary, adaptLoader: (/** @type {import("../types.js").Loader} */ stock) => adaptLoader(module, stock) };
}

/** @param {() => import("../types.js").Module} module @param {Record<string, any>} emscriptens the stock imports */
export function libraryImports(module, { _dlsym_js }) {
  /** @param {number} handle @param {string} name */
  const exported = (handle, name) => module().LDSO.loadedLibsByHandle[handle].exports[name];
  /** @param {number} handle @param {string} name */
  const addSlot = (handle, name) => symbols.addressOf(exported(handle, name));
  const journalledAddSlot = journal.journalled("symbol", addSlot);
  return {
    /** @param {number} handle @param {number} pointer to the name @param {number} index */
    _dlsym_js(handle, pointer, index) {
      const name = module().UTF8ToString(pointer);
      const library = module().LDSO.loadedLibsByHandle[handle >>> 0].exports;
      const symbol = Object.hasOwn(library, name) && library[name];
      if (typeof symbol === "function" && !(symbols.slotOf(symbol, library) ?? symbols.slotOf(symbol, symbols.providers.get(name)))) {
        journalledAddSlot(handle >>> 0, name);
      }
      return _dlsym_js(handle, pointer, index);
    },
  };
}

/** @param {import("./pieces.js").PieceWriter} writer */
export function save(writer) {
  const pieces = libraries.map((library) => writer.addConstant(library, () => ops.op_wasm_bytes(library.module)));
  return { pieces, journal: writer.addJson(journal.save()) };
}

/**
 * This writes to memory, which must be large enough.
 * @param {ReturnType<typeof save>} saved @param {import("./pieces.js").PieceReader} reader
 */
export function restore(saved, reader) {
  const lengths = saved.pieces.map((piece) => reader.pieces[piece].len);
  // V8 copies each, so one buffer serves for all. New ones would cost a page fault for each page.
  const buffer = new Uint8Array(Math.max(0, ...lengths));
  readSaved = (number) => reader.read(saved.pieces[number], buffer.subarray(0, lengths[number]).fill(0));
  journal.restore(reader.readJson(saved.journal));
  readSaved = null;
  free(buffer);
}
