// Connects CPython's `_sqlite3` to the SQLite that python/_sandbox/repairs/libraries/sqlite.py loads. build/sqlite.rs
// has made `_sqlite3` call each routine through a `struct sqlite3_api_routines`, whose address this file stores.

import { replayable } from "../wasm/function_table.js";

/** The position of `sqlite3_open_v2` in the struct. */
const OPEN_V2 = 135;
const [SQLITE_OK, SQLITE_OPEN_URI] = [0, 0x40];

/**
 * apsw builds SQLite without the shared cache, and would give each connection to a shared in-memory database an empty
 * one. The `memdb` VFS shares such a database by its name.
 * @param {string} uri @returns {string | undefined} the URI for `memdb`, if `uri` names a shared in-memory database
 */
function memdbUri(uri) {
  const [, path = "", query = ""] = /^file:([^?#]+)\?([^#]*)/.exec(uri) ?? [];
  const parameters = query.split("&");
  const isInMemory = parameters.includes("mode=memory") || path.replace(/%3A/gi, ":") === ":memory:";
  if (!isInMemory || !parameters.includes("cache=shared")) return undefined;
  const others = parameters.filter((parameter) => parameter !== "mode=memory");
  return `file:/shared-cache/${path}?${[...others, "vfs=memdb"].join("&")}`;
}

/** Returns this file's members of Python's `host.js`. @param {import("../types.js").Module} module */
export function setUpSqlite(module) {
  /** @param {number} original the slot of SQLite's own `sqlite3_open_v2` @returns {number} the slot of its wrapper */
  function wrapOpen(original) {
    /** @param {number} name @param {number} connection @param {number} flags @param {number} vfs */
    function open(name, connection, flags, vfs) {
      const uri = flags & SQLITE_OPEN_URI ? memdbUri(module.UTF8ToString(name)) : undefined;
      const newName = uri ? module.stringToNewUTF8(uri) : 0;
      const status = module.wasmTable.get(original)(newName || name, connection, flags, vfs);
      module._free(newName);
      return status;
    }
    return module.addFunction(open, "iiiii");
  }
  const replayableWrapOpen = replayable("wrapSqliteOpen", wrapOpen);

  /**
   * The entry point of an SQLite extension. SQLite passes it the struct of routines.
   * @param {number} _connection
   * @param {number} _error
   * @param {number} routines the struct's address
   */
  function entryPoint(_connection, _error, routines) {
    const open = (routines >>> 2) + OPEN_V2;
    module.HEAPU32[open] = replayableWrapOpen(module.HEAPU32[open]);
    module.HEAPU32[module._sqlite3_data_directory >>> 2] = routines;
    return SQLITE_OK;
  }

  return {
    /** Returns the address of an extension's entry point. `_sqlite3` uses the SQLite that calls it. */
    addSqliteEntryPoint: replayable("addSqliteEntryPoint", () => module.addFunction(entryPoint, "iiii")),
  };
}
