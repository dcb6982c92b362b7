// Adds the files of installed wheels to the file system, for python/_sandbox/packages/. Their content and bytecode are
// fetched from the server as they are used.

import { addLazyFile, ensureFolder } from "./lazy_files.js";
import { requestSync } from "../runtime/wire.js";

/** Returns this file's members of Python's `host.js`. @param {import("../types.js").Pyodide} pyodide */
export function setUpWheels(pyodide) {
  const { FS, PATH } = pyodide;

  /** @param {string | undefined} wheel @param {string} path */
  const fetchBytecode = (wheel, path) => requestSync({ bytecode: { wheel, path } }).rest ?? undefined;

  return {
    /**
     * Adds a wheel's files beneath `root`, without their content.
     * @param {string} root
     * @param {string} wheel
     * @param {string} files the JSON of each path and size
     */
    placeWheel(root, wheel, files) {
      /** @type {Map<string, object>} */
      const folders = new Map();
      for (const [path, size] of JSON.parse(files)) {
        const folder = PATH.dirname(`${root}/${path}`);
        if (!folders.has(folder)) folders.set(folder, ensureFolder(pyodide, folder));
        addLazyFile(pyodide, folders.get(folder), PATH.basename(path), size, { wheel, path });
      }
    },
    /** Returns the bytecode of a wheel's file, or undefined if the file was changed or moved. @param {string} path */
    wheelBytecode(path) {
      const origin = FS.analyzePath(path).object?.origin;
      return origin?.wheel && path.endsWith(`/site-packages/${origin.path}`)
        ? fetchBytecode(origin.wheel, origin.path)
        : undefined;
    },
    /** Returns the bytecode of a file of the standard library. @param {string} path */
    libraryBytecode: (path) => fetchBytecode(undefined, path),
  };
}
