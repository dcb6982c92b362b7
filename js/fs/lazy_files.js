// In-memory files that stay empty except while they are open: those of wheels, and those embedded in the binary.

import { ops } from "../runtime/ops.js";
import { call, EMPTY } from "../runtime/wire.js";

/** @typedef {any} Node Emscripten's. Until it is changed, `origin` is `{ wheel, path }`, `{ asset }` or, in a child, `{ copy }`. */
/** @typedef {any} Stream Emscripten's */

/** @type {{ node_ops: object, stream_ops: object } | undefined} */
let operations;

/** @type {((path: string, contents: Uint8Array) => boolean) | undefined} */
let fetchCopy;

/** @param {typeof fetchCopy} fetch fills `contents` from the parent's file, and returns whether it could */
export function serveCopies(fetch) {
  fetchCopy = fetch;
}

/** @param {import("../types.js").Pyodide} pyodide */
function makeOperations({ FS, ERRNO_CODES }) {
  const { node: plainNode, stream: plainStream } = FS.filesystems.MEMFS.ops_table.file;

  /** @param {Node} node */
  function fill(node) {
    if (!node.origin || node.contents.length === node.usedBytes) return;
    if (node.origin.asset) return void (node.contents = ops.op_asset(node.origin.asset));
    const contents = new Uint8Array(node.usedBytes);
    const isFilled = node.origin.copy ? fetchCopy?.(node.origin.copy, contents) : !call({ member: node.origin }, EMPTY, contents).code;
    if (!isFilled) throw new FS.ErrnoError(ERRNO_CODES.EIO);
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
  return { node_ops, stream_ops };
}

/** @param {import("../types.js").Pyodide} pyodide @param {Node} node an empty file @param {number} size @param {object} origin */
export function makeLazy(pyodide, node, size, origin) {
  Object.assign(node, (operations ??= makeOperations(pyodide)), { usedBytes: size, origin });
}

/**
 * Replaces any file of that name.
 * @param {import("../types.js").Pyodide} pyodide @param {Node} folder @param {string} name
 * @param {number} size @param {object} origin
 */
export function placeFile(pyodide, folder, name, size, origin) {
  const { FS } = pyodide;
  if (Object.hasOwn(folder.contents, name)) FS.destroyNode(folder.contents[name]);
  makeLazy(pyodide, FS.filesystems.MEMFS.createNode(folder, name, 0o100644, 0), size, origin);
}

/** The folder at `path`, which is made if need be. @param {import("../types.js").Pyodide} pyodide @param {string} path @returns {Node} */
export function folderAt({ FS }, path) {
  FS.mkdirTree(path);
  return FS.lookupPath(path).node;
}
