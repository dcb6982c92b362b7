// Mounts: folders of the host that appear in Python's file system. Every operation on one is a request to the server's
// broker (src/broker/fs/), made by remote_files.js. js/main.js sets them up, and js/image/files.js mounts them at each
// restore.

import { FOLDER_MODE, remoteFiles } from "./remote_files.js";
import { requestSync } from "../runtime/wire.js";

/** @typedef {any} Node a file or folder of Emscripten's file system */

/** A file or folder on a mount. @typedef {{ point: string, path: string, mode: number }} MountedPath */

/** The offset of `exc_info` in CPython's `PyThreadState`. It points at the exception that is being handled. */
const EXC_INFO_OFFSET = 76;

/**
 * Whether Python is in an `except` or `finally` block, or is leaving a `with` block, because of an exception. A file
 * that is closed then may be half-written. This reads memory, as the thread has let go of the GIL to close the file.
 * @param {import("../types.js").Module} module
 */
function isHandlingException({ HEAPU32: words, mainExports }) {
  const state = mainExports.PyGILState_GetThisThreadState() >>> 0;
  const exception = state && words[words[(state + EXC_INFO_OFFSET) >>> 2] >>> 2];
  return exception !== 0 && exception !== mainExports.Py_GetConstantBorrowed(0) >>> 0;
}

/** @param {import("../types.js").Pyodide} pyodide @param {string[]} mountPoints */
export function setUpMounts(pyodide, mountPoints) {
  const { FS } = pyodide;
  const { node_ops, makeNode, pathOf } = remoteFiles(pyodide, {
    handleKey: "handle",
    closeAction: (stream) => (stream.isWrite && isHandlingException(pyodide._module) ? "close_in_error" : "close"),
    deviceOf: (node) => 100 + node.mount.opts.index,
    onPath: (node, path, action) => requestSync({ path: { mount: node.mount.opts.index, path, action } }),
    onHandle: (handle, action, blob, into) => requestSync({ handle: { handle, action } }, blob, into),
  });

  /** @param {string} point @param {number} index */
  function mount(point, index) {
    let path = "";
    for (const name of point.split("/").slice(1)) {
      path += `/${name}`;
      if (!FS.analyzePath(path).exists) FS.mkdir(path).leadsToMount = true;
    }
    FS.mount({ mount: () => makeNode(null, "/", FOLDER_MODE) }, { index }, point);
  }

  /**
   * Makes the root of a mount that a restored image names but this server does not have. The server refuses all
   * requests for it.
   * @param {string} mountpoint
   */
  const missingMountRoot = (mountpoint) =>
    Object.assign(makeNode(null, "/", FOLDER_MODE), { mount: { mountpoint, opts: { index: mountPoints.length } } });

  return {
    /**
     * Returns, for each descriptor of a mount's file that is open for writing: the descriptor, the server's handle, and
     * how often its size or offset was asked for. SQLite's descriptors are left out, as it buffers nothing in Python.
     * Returns undefined if there is none.
     */
    writableHandles() {
      const isWritableFile = (/** @type {any} */ stream) =>
        stream?.node.node_ops === node_ops && stream.isWrite && !stream.shared.isDatabase;
      const streams = /** @type {any[]} */ (FS.streams).filter(isWritableFile);
      return streams.length ? streams.map(({ fd, shared }) => [fd, shared.handle, shared.queries ?? 0]) : undefined;
    },
    mountAll: () => mountPoints.forEach(mount),
    /**
     * Returns where `node` is on its mount, or undefined if it is not on a mount.
     * @param {Node} node
     * @returns {MountedPath | undefined}
     */
    mountedPathOf: (node) =>
      node.node_ops === node_ops ? { point: node.mount.mountpoint, path: pathOf(node), mode: node.mode } : undefined,
    /**
     * Makes the node of a restored descriptor. It does not ask whether the path still exists: the server knows an open
     * file by its handle.
     * @param {MountedPath} mountedPath
     */
    nodeAt({ point, path, mode }) {
      const root = mountPoints.includes(point) ? FS.lookupPath(point).node : missingMountRoot(point);
      return path
        ? Object.assign(
            path.split("/").reduce((parent, name) => makeNode(parent, name, FOLDER_MODE), root),
            { mode },
          )
        : root;
    },
  };
}
