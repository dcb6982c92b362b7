// The host's folders, each a file system that the broker keeps.

import { FOLDER, remoteFiles } from "./remote_files.js";
import { call } from "../runtime/wire.js";

/** @typedef {any} Node Emscripten's */

/** A file or folder on a mount. @typedef {{ point: string, path: string, mode: number }} Place */

/** @param {import("../types.js").Pyodide} pyodide @param {string[]} points */
export function serveMounts(pyodide, points) {
  const { FS } = pyodide;
  const { node_ops, makeNode, pathOf } = remoteFiles(pyodide, {
    handleKey: "handle",
    deviceOf: (node) => 100 + node.mount.opts.index,
    onPath: (node, path, action) => call({ path: { mount: node.mount.opts.index, path, action } }),
    onHandle: (handle, action, blob, into) => call({ handle: { handle, action } }, blob, into),
  });

  /** @param {string} point @param {number} index */
  function mount(point, index) {
    let path = "";
    for (const name of point.split("/").slice(1)) {
      path += `/${name}`;
      if (!FS.analyzePath(path).exists) FS.mkdir(path).leadsToMount = true;
    }
    FS.mount({ mount: () => makeNode(null, "/", FOLDER) }, { index }, point);
  }

  /** The root of a mount that this server does not have, and refuses all requests for. @param {string} mountpoint */
  const vanishedRoot = (mountpoint) => Object.assign(makeNode(null, "/", FOLDER), { mount: { mountpoint, opts: { index: points.length } } });

  return {
    /**
     * For each descriptor of a mount's file that is open for writing: the descriptor, the server's handle, and how often
     * its size or offset was asked for. SQLite's are left out, as it buffers nothing in Python. Undefined if there is none.
     */
    writableHandles() {
      const isMeant = (/** @type {any} */ stream) => stream?.node.node_ops === node_ops && stream.isWrite && !stream.shared.isDatabase;
      const streams = /** @type {any[]} */ (FS.streams).filter(isMeant);
      return streams.length ? streams.map(({ fd, shared }) => [fd, shared.handle, shared.queries ?? 0]) : undefined;
    },
    mountAll: () => points.forEach(mount),
    /** Undefined for a node that is not on a mount. @param {Node} node @returns {Place | undefined} */
    placeOf: (node) => (node.node_ops === node_ops ? { point: node.mount.mountpoint, path: pathOf(node), mode: node.mode } : undefined),
    /** It does not ask whether that still exists: an open file is known to the server by its handle. @param {Place} place */
    nodeAt({ point, path, mode }) {
      const root = points.includes(point) ? FS.lookupPath(point).node : vanishedRoot(point);
      return path ? Object.assign(path.split("/").reduce((parent, name) => makeNode(parent, name, FOLDER), root), { mode }) : root;
    },
  };
}
