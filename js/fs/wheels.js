// Installed wheels, whose files and bytecode are fetched from the server as they are used.

import { folderAt, placeFile } from "./lazy_files.js";
import { call } from "../runtime/wire.js";

/** @param {import("../types.js").Pyodide} pyodide */
export function serveWheels(pyodide) {
  const { FS, PATH } = pyodide;

  /** @param {string | undefined} wheel @param {string} path */
  const fetchBytecode = (wheel, path) => call({ bytecode: { wheel, path } }).rest ?? undefined;

  return {
    /** @param {string} root @param {string} wheel @param {string} files the JSON of each path and size */
    placeWheel(root, wheel, files) {
      /** @type {Map<string, object>} */
      const folders = new Map();
      for (const [path, size] of JSON.parse(files)) {
        const folder = PATH.dirname(`${root}/${path}`);
        if (!folders.has(folder)) folders.set(folder, folderAt(pyodide, folder));
        placeFile(pyodide, folders.get(folder), PATH.basename(path), size, { wheel, path });
      }
    },
    /** The bytecode of a wheel's file, unless that was changed or moved. @param {string} path */
    wheelBytecode(path) {
      const origin = FS.analyzePath(path).object?.origin;
      return origin?.wheel && path.endsWith(`/site-packages/${origin.path}`) ? fetchBytecode(origin.wheel, origin.path) : undefined;
    },
    /** @param {string} path */
    libraryBytecode: (path) => fetchBytecode(undefined, path),
  };
}
