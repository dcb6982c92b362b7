// Installed wheels, as in-memory files that stay empty except while they are open.

import { serveFonts } from "./fonts.js";
import { call, EMPTY } from "./wire.js";

/** @typedef {any} Node Emscripten's. Until it is changed, `origin` says which file of which wheel it is. */
/** @typedef {any} Stream Emscripten's */

/** @param {import("./types.js").Pyodide} pyodide */
export function serveWheels(pyodide) {
  const { FS, PATH, ERRNO_CODES } = pyodide;
  const { MEMFS } = FS.filesystems;
  const { node: plainNode, stream: plainStream } = MEMFS.ops_table.file;

  /** @param {Node} node */
  function fill(node) {
    if (!node.origin || node.contents.length === node.usedBytes) return;
    const contents = new Uint8Array(node.usedBytes);
    if (call({ member: node.origin }, EMPTY, contents).code) throw new FS.ErrnoError(ERRNO_CODES.EIO);
    node.contents = contents;
  }

  /** @param {Node} node */
  function makePlain(node) {
    fill(node);
    node.origin = null;
  }

  const node_ops = {
    ...plainNode,
    /** @param {Node} node @param {{ size?: number }} wanted */
    setattr(node, wanted) {
      if (wanted.size !== undefined) makePlain(node);
      plainNode.setattr(node, wanted);
    },
  };

  /** @param {string} name @param {(node: Node) => void} prepare */
  const after = (name, prepare) => (/** @type {Stream} */ stream, /** @type {unknown[]} */ ...rest) => {
    prepare(stream.node);
    return plainStream[name](stream, ...rest);
  };
  const stream_ops = {
    ...plainStream,
    read: after("read", fill),
    mmap: after("mmap", fill),
    write: after("write", makePlain),
    msync: after("msync", makePlain),
    /** @param {Stream} stream */
    close: ({ node }) => node.origin && (node.contents = EMPTY),
  };

  /** @param {Node} folder @param {string} name @param {number} size @param {object} origin */
  function placeFile(folder, name, size, origin) {
    if (Object.hasOwn(folder.contents, name)) FS.destroyNode(folder.contents[name]);
    Object.assign(MEMFS.createNode(folder, name, 0o100644, 0), { node_ops, stream_ops, usedBytes: size, origin });
  }
  serveFonts(pyodide, placeFile);

  /** @param {string | undefined} wheel @param {string} path */
  const fetchBytecode = (wheel, path) => call({ bytecode: { wheel, path } }).rest ?? undefined;

  return {
    /** @param {string} root @param {string} wheel @param {string} files the JSON of each path and size */
    placeWheel(root, wheel, files) {
      /** @type {Map<string, Node>} */
      const folders = new Map();
      for (const [path, size] of JSON.parse(files)) {
        const folder = PATH.dirname(`${root}/${path}`);
        if (!folders.has(folder)) {
          FS.mkdirTree(folder);
          folders.set(folder, FS.lookupPath(folder).node);
        }
        placeFile(folders.get(folder), PATH.basename(path), size, { wheel, path });
      }
    },
    /** The bytecode of a wheel's file, unless that was changed or moved. @param {string} path */
    wheelBytecode(path) {
      const origin = FS.analyzePath(path).object?.origin;
      return origin && path.endsWith(`/site-packages/${origin.path}`) ? fetchBytecode(origin.wheel, origin.path) : undefined;
    },
    /** @param {string} path */
    libraryBytecode: (path) => fetchBytecode(undefined, path),
  };
}
