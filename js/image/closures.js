// Tracks libffi's closures, which are how C calls back into Python through ctypes, so that interpreter.js can save and
// restore them. Each closure is a JavaScript function in a slot of WebAssembly's table of functions.
//
// Closures come and go without end, so they are not in the replay log of js/wasm/function_table.js: an image (an
// interpreter saved as data) lists those that exist.

/** The slots of closures that were freed. Only other closures get them. @type {number[]} */
let spare = [];
/** By slot, the parameters with which each closure was prepared. @type {Map<number, number[]>} */
let prepared = new Map();
/** @type {(...parameters: number[]) => number} */
let prepare;

/**
 * Returns replacements for the main module's imports that manage closures.
 * @param {() => import("../types.js").Module} module
 * @param {Record<string, any>} stockImports Emscripten's own imports
 */
export function closureImports(module, stockImports) {
  prepare = stockImports.ffi_prep_closure_loc_js;
  return {
    /** @param {number} size @param {number} code where C wants the function's pointer */
    ffi_closure_alloc_js(size, code) {
      const closure = module()._malloc(size);
      const slot = spare.pop() ?? module().wasmTable.grow(1);
      module().HEAP32[code >>> 2] = module().HEAP32[closure >>> 2] = slot;
      return closure;
    },
    /** @param {number} closure */
    ffi_closure_free_js(closure) {
      const slot = module().HEAP32[closure >>> 2];
      prepared.delete(slot);
      spare.push(slot);
      module()._free(closure);
    },
    /** @param {number[]} parameters of which the last is the slot */
    ffi_prep_closure_loc_js(...parameters) {
      const status = prepare(...parameters);
      if (status === 0) prepared.set(parameters[4], parameters);
      return status;
    },
  };
}

export function save() {
  return { spare, prepared: [...prepared] };
}

/** Prepares the saved closures again. Memory must have been restored first. @param {ReturnType<typeof save>} saved */
export function restore(saved) {
  spare = saved.spare;
  prepared = new Map(saved.prepared);
  for (const parameters of prepared.values()) prepare(...parameters);
}
