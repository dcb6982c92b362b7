// A child's view of its parent, which has its streams, its working folder and its packages. js/subprocess/parent_requests.js answers.

import { makeLazy, serveCopies } from "../fs/lazy_files.js";
import { ops } from "../runtime/ops.js";
import { announceChange, notReady } from "../fs/pipes.js";
import { remoteFiles } from "../fs/remote_files.js";
import { askThen } from "../runtime/requests.js";
import { call, CHUNK, EMPTY } from "../runtime/wire.js";

/** @typedef {any} Node Emscripten's */
/** @typedef {any} Stream Emscripten's */

/** A child has these of its own, as it has the mounts. */
const OWN_FOLDERS = ["/lib", "/usr", "/dev", "/proc"];
const [PIPE, DEVICE] = [0o010600, 0o020600];
const O_RDWR = 2;

/** @param {object} message @param {Uint8Array} blob @param {Uint8Array} into @returns {import("../runtime/wire.js").Reply} */
function errand(message, blob = EMPTY, into = EMPTY) {
  const { value, code, rest } = call({ errand: { message: JSON.stringify(message) } }, blob, into);
  return code ? { code } : { ...JSON.parse(value), rest };
}

/** All but `kept` and the mounts becomes the parent's. @param {import("../types.js").Pyodide} pyodide @param {string[]} kept */
function shareFiles(pyodide, kept) {
  const { FS } = pyodide;
  const { node_ops, onPath } = remoteFiles(pyodide, {
    handleKey: "parentsHandle",
    deviceOf: () => 1,
    onPath: (_, path, action) => errand({ path, action }),
    onHandle: (handle, action, blob, into) => errand({ handle, action }, blob, into),
  });
  Object.assign(node_ops, {
    symlink: (/** @type {Node} */ parent, /** @type {string} */ name, /** @type {string} */ target) => onPath(parent, name, { make_link: { target } }),
  });
  /** @param {Node} folder @param {string} path */
  function share(folder, path) {
    folder.node_ops = node_ops;
    for (const [name, node] of Object.entries(folder.contents)) {
      const inner = `${path}/${name}`;
      if (kept.includes(inner)) continue;
      if (kept.some((other) => other.startsWith(`${inner}/`))) share(node, inner);
      else delete folder.contents[name];
    }
  }
  share(FS.root, "");
}

/**
 * Has `folder` take copies of what the parent has there, when it is first looked into. So a package costs nothing
 * until it is imported.
 * @param {import("../types.js").Pyodide} pyodide @param {Node} folder
 */
function mirror(pyodide, folder) {
  const { FS } = pyodide;
  const plain = folder.node_ops;
  function fill() {
    folder.node_ops = plain;
    const path = FS.getPath(folder).slice(1);
    const { rest } = errand({ path, action: "mirror" });
    for (const { name, mode, size, origin, link } of rest ? JSON.parse(ops.op_from_utf8(rest)) : []) {
      if (Object.hasOwn(folder.contents, name)) continue;
      const node = FS.filesystems.MEMFS.createNode(folder, name, mode, 0);
      if (FS.isDir(mode)) mirror(pyodide, node);
      else if (FS.isLink(mode)) node.link = link;
      else makeLazy(pyodide, node, size, origin ?? { copy: `${path}/${name}` });
    }
  }
  folder.node_ops = {
    ...plain,
    /** @param {Node} _ @param {string} name */
    lookup(_, name) {
      fill();
      return Object.hasOwn(folder.contents, name) ? folder.contents[name] : plain.lookup(folder, name);
    },
    readdir: () => (fill(), plain.readdir(folder)),
  };
}

/** @param {string} path @param {Uint8Array} contents @returns {boolean} */
function copyFromParent(path, contents) {
  for (let offset = 0; offset < contents.length; offset += CHUNK) {
    if (errand({ path, action: { content: { offset } } }, EMPTY, contents.subarray(offset, offset + CHUNK)).code) return false;
  }
  return true;
}

/** @param {import("../types.js").Pyodide} pyodide */
function lentStreamOps(pyodide) {
  const { FS, ERRNO_CODES } = pyodide;
  const errno = (/** @type {string} */ code) => new FS.ErrnoError(ERRNO_CODES[code] ?? ERRNO_CODES.EIO);

  /** Whether the parent has answered a read. If not, one is under way. @param {Stream} stream @param {number} len */
  function hasArrived({ shared }, len) {
    if (!shared.arrived && !shared.isAsking) {
      shared.isAsking = true;
      askThen({ errand: { message: JSON.stringify({ handle: shared.lent, action: { read: { len } } }) } }, ({ header, blob }) => {
        const { code, value } = JSON.parse(header);
        Object.assign(shared, { isAsking: false, arrived: { code: code ?? JSON.parse(value).code, blob } });
        announceChange();
      });
    }
    return Boolean(shared.arrived);
  }

  return {
    /** @param {Stream} stream @param {string} purpose */
    isReady: (stream, purpose) => purpose === "write" || (stream.shared.lent !== 1 && stream.shared.lent !== 2 && hasArrived(stream, 1 << 16)),
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length */
    read(stream, heap, start, length) {
      if (length === 0) return 0;
      if (!hasArrived(stream, length)) throw notReady(pyodide, stream);
      const { code, blob } = stream.shared.arrived;
      stream.shared.arrived = blob.length > length ? { blob: blob.subarray(length) } : undefined;
      if (code) throw errno(code);
      heap.set(blob.subarray(0, length), start);
      return Math.min(length, blob.length);
    },
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length */
    write(stream, heap, start, length) {
      for (let done = 0; done < length; ) {
        const bytes = new Uint8Array(heap.buffer, heap.byteOffset + start + done, Math.min(length - done, CHUNK));
        const { value, code } = errand({ handle: stream.shared.lent, action: { write: {} } }, bytes);
        if (code) throw errno(code);
        done += value;
      }
      return length;
    },
    /** @param {Stream} stream */
    getattr({ node: { mode, id } }) {
      const now = new Date();
      return { dev: 14, ino: id, mode, nlink: 1, uid: 0, gid: 0, rdev: 0, size: 0, atime: now, mtime: now, ctime: now, blocks: 0 };
    },
    /** @param {Stream} stream */
    dup: (stream) => stream.shared.users++,
    /** @param {Stream} stream */
    close: (stream) => --stream.shared.users === 0 && errand({ handle: stream.shared.lent, action: "close" }),
  };
}

/** @param {import("../types.js").Pyodide} pyodide @param {string[]} mountPoints */
export function serveParent(pyodide, mountPoints) {
  const { FS } = pyodide;
  return {
    /** @param {string} lent the JSON of each descriptor, with whether it leads to the reply @param {string} packages their folder */
    becomeChild(lent, packages) {
      serveCopies(copyFromParent);
      for (const path of [packages, "/usr", "/usr/bin", "/usr/share"]) mirror(pyodide, FS.lookupPath(path).node);
      shareFiles(pyodide, [...OWN_FOLDERS, ...mountPoints]);
      const stream_ops = lentStreamOps(pyodide);
      for (const [descriptor, isLive] of JSON.parse(lent)) {
        const node = new FS.FSNode(FS.root, `stream-${descriptor}`, isLive ? DEVICE : PIPE, 0);
        const shared = { flags: O_RDWR, lent: descriptor, users: 1 };
        FS.createStream({ shared, node, path: `/dev/fd/${descriptor}`, seekable: false, stream_ops }, descriptor);
      }
    },
    /** @param {string} message as JSON @returns {string} the JSON of the reply's value */
    tellParent: (message) => JSON.stringify(errand(JSON.parse(message)).value ?? null),
  };
}
