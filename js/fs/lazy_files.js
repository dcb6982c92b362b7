// Lazy files: in-memory files whose content is fetched when it is read and dropped when the file is closed. The files
// of wheels, those embedded in the binary, and a child process's copies of its parent's packages are lazy. A file that
// is written to becomes an ordinary one.

import { ops } from "../runtime/ops.js";
import { EMPTY, requestSync } from "../runtime/wire.js";

/**
 * @typedef {any} Node a node of Emscripten's file system. A lazy file's `origin` says where its content is:
 *   `{ wheel, path }`, `{ asset }` or, in a child process, `{ copy }`.
 */
/** @typedef {any} Stream an open file of Emscripten's file system */

/** @type {{ node_ops: object, stream_ops: object } | undefined} */
let operations;

/** @type {((path: string, contents: Uint8Array) => boolean) | undefined} */
let readParentFile;

/** @param {typeof readParentFile} reader fills `contents` from the parent's file, and returns whether it could */
export function setParentFileReader(reader) {
  readParentFile = reader;
}

/** @param {import("../types.js").Pyodide} pyodide */
function makeOperations({ FS, ERRNO_CODES }) {
  const { node: memfsNodeOps, stream: memfsStreamOps } = FS.filesystems.MEMFS.ops_table.file;

  /** @param {Node} node */
  function loadContent(node) {
    if (!node.origin || node.contents.length === node.usedBytes) return;
    if (node.origin.asset) return void (node.contents = ops.op_asset(node.origin.asset));
    const contents = new Uint8Array(node.usedBytes);
    const isFilled = node.origin.copy
      ? readParentFile?.(node.origin.copy, contents)
      : !requestSync({ member: node.origin }, EMPTY, contents).code;
    if (!isFilled) throw new FS.ErrnoError(ERRNO_CODES.EIO);
    node.contents = contents;
  }

  /** @param {Node} node */
  function makeOrdinary(node) {
    loadContent(node);
    node.origin = null;
  }

  const node_ops = {
    ...memfsNodeOps,
    /** @param {Node} node @param {{ size?: number }} attributes */
    setattr(node, attributes) {
      if (attributes.size !== undefined) makeOrdinary(node);
      memfsNodeOps.setattr(node, attributes);
    },
  };

  /**
   * Returns the ordinary stream operation of that name, with a call of `prepare` before it.
   * @param {string} name
   * @param {(node: Node) => void} prepare
   */
  const withPreparation =
    (name, prepare) =>
    (/** @type {Stream} */ stream, /** @type {unknown[]} */ ...rest) => {
      prepare(stream.node);
      return memfsStreamOps[name](stream, ...rest);
    };
  const stream_ops = {
    ...memfsStreamOps,
    read: withPreparation("read", loadContent),
    mmap: withPreparation("mmap", loadContent),
    write: withPreparation("write", makeOrdinary),
    msync: withPreparation("msync", makeOrdinary),
    /** @param {Stream} stream */
    close: ({ node }) => node.origin && (node.contents = EMPTY),
  };
  return { node_ops, stream_ops };
}

/**
 * Makes `node` a lazy file whose content is at `origin`.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {Node} node an empty file
 * @param {number} size
 * @param {object} origin
 */
export function makeLazy(pyodide, node, size, origin) {
  Object.assign(node, (operations ??= makeOperations(pyodide)), { usedBytes: size, origin });
}

/**
 * Adds a lazy file to `folder`, in place of any file of that name.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {Node} folder
 * @param {string} name
 * @param {number} size
 * @param {object} origin
 */
export function addLazyFile(pyodide, folder, name, size, origin) {
  const { FS } = pyodide;
  if (Object.hasOwn(folder.contents, name)) FS.destroyNode(folder.contents[name]);
  makeLazy(pyodide, FS.filesystems.MEMFS.createNode(folder, name, 0o100644, 0), size, origin);
}

/**
 * Returns the folder at `path`, which is made if need be.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {string} path
 * @returns {Node}
 */
export function ensureFolder({ FS }, path) {
  FS.mkdirTree(path);
  return FS.lookupPath(path).node;
}
