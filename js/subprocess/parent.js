// The child's side of a subprocess. A child is a Python in a process of its own, whose streams, working folder and
// packages are in its parent's memory, so it reaches them by requests that the server passes on.
// python/_sandbox/programs/child.py calls this file, and parent_requests.js answers in the parent. On the wire such a
// parent request is called "errand".

import { makeLazy, setParentFileReader } from "../fs/lazy_files.js";
import { ops } from "../runtime/ops.js";
import { notifyStreamChange, notReadyError } from "../fs/pipes.js";
import { remoteFiles } from "../fs/remote_files.js";
import { requestWithCallback } from "../runtime/requests.js";
import { EMPTY, MAX_BLOB_BYTES, requestSync } from "../runtime/wire.js";

/** @typedef {any} Node a file or folder of Emscripten's file system */
/** @typedef {any} Stream an open file of Emscripten's file system */

/** The folders that a child does not share with its parent. It also has the mounts (the host's folders) directly. */
const OWN_FOLDERS = ["/lib", "/usr", "/dev", "/proc"];
const [PIPE_MODE, DEVICE_MODE] = [0o010600, 0o020600];
const O_RDWR = 2;

/**
 * Makes a request of the parent, and blocks until it is answered.
 * @param {object} message
 * @param {Uint8Array} blob
 * @param {Uint8Array} into
 * @returns {import("../runtime/wire.js").Reply}
 */
function askParent(message, blob = EMPTY, into = EMPTY) {
  const { value, code, rest } = requestSync({ errand: { message: JSON.stringify(message) } }, blob, into);
  return code ? { code } : { ...JSON.parse(value), rest };
}

/**
 * Makes every path but `ownPaths` refer to the parent's files.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {string[]} ownPaths
 */
function shareFiles(pyodide, ownPaths) {
  const { FS } = pyodide;
  const { node_ops, onPath } = remoteFiles(pyodide, {
    handleKey: "parentsHandle",
    closeAction: () => "close",
    deviceOf: () => 1,
    onPath: (_, path, action) => askParent({ path, action }),
    onHandle: (handle, action, blob, into) => askParent({ handle, action }, blob, into),
  });
  Object.assign(node_ops, {
    symlink: (/** @type {Node} */ parent, /** @type {string} */ name, /** @type {string} */ target) =>
      onPath(parent, name, { make_link: { target } }),
  });
  /** @param {Node} folder @param {string} path */
  function share(folder, path) {
    folder.node_ops = node_ops;
    for (const [name, node] of Object.entries(folder.contents)) {
      const childPath = `${path}/${name}`;
      if (ownPaths.includes(childPath)) continue;
      if (ownPaths.some((other) => other.startsWith(`${childPath}/`))) share(node, childPath);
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
function mirrorFolder(pyodide, folder) {
  const { FS } = pyodide;
  const originalOps = folder.node_ops;
  function fill() {
    folder.node_ops = originalOps;
    const path = FS.getPath(folder).slice(1);
    const { rest } = askParent({ path, action: "mirror" });
    for (const { name, mode, size, origin, link } of rest ? JSON.parse(ops.op_from_utf8(rest)) : []) {
      if (Object.hasOwn(folder.contents, name)) continue;
      const node = FS.filesystems.MEMFS.createNode(folder, name, mode, 0);
      if (FS.isDir(mode)) mirrorFolder(pyodide, node);
      else if (FS.isLink(mode)) node.link = link;
      else makeLazy(pyodide, node, size, origin ?? { copy: `${path}/${name}` });
    }
  }
  folder.node_ops = {
    ...originalOps,
    /** @param {Node} _ @param {string} name */
    lookup(_, name) {
      fill();
      return Object.hasOwn(folder.contents, name) ? folder.contents[name] : originalOps.lookup(folder, name);
    },
    readdir: () => (fill(), originalOps.readdir(folder)),
  };
}

/**
 * Fills `contents` from the parent's file, and returns whether it could.
 * @param {string} path
 * @param {Uint8Array} contents
 * @returns {boolean}
 */
function copyFromParent(path, contents) {
  for (let offset = 0; offset < contents.length; offset += MAX_BLOB_BYTES) {
    if (
      askParent({ path, action: { content: { offset } } }, EMPTY, contents.subarray(offset, offset + MAX_BLOB_BYTES))
        .code
    )
      return false;
  }
  return true;
}

/**
 * Returns Emscripten's `stream_ops` for the descriptors that the child inherits, which the parent holds open for it.
 * @param {import("../types.js").Pyodide} pyodide
 */
function inheritedStreamOps(pyodide) {
  const { FS, ERRNO_CODES } = pyodide;
  const errno = (/** @type {string} */ code) => new FS.ErrnoError(ERRNO_CODES[code] ?? ERRNO_CODES.EIO);

  /**
   * Returns whether the parent has answered a read. If not, a read is started unless one is under way.
   * @param {Stream} stream
   * @param {number} len
   */
  function hasArrived({ shared }, len) {
    if (!shared.arrived && !shared.isAsking) {
      shared.isAsking = true;
      requestWithCallback(
        { errand: { message: JSON.stringify({ handle: shared.parentDescriptor, action: { read: { len } } }) } },
        ({ header, blob }) => {
          const { code, value } = JSON.parse(header);
          Object.assign(shared, { isAsking: false, arrived: { code: code ?? JSON.parse(value).code, blob } });
          notifyStreamChange();
        },
      );
    }
    return Boolean(shared.arrived);
  }

  return {
    /** @param {Stream} stream @param {string} purpose */
    isReady(stream, purpose) {
      const isStdoutOrStderr = stream.shared.parentDescriptor === 1 || stream.shared.parentDescriptor === 2;
      return purpose === "write" || (!isStdoutOrStderr && hasArrived(stream, 1 << 16));
    },
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length */
    read(stream, heap, start, length) {
      if (length === 0) return 0;
      if (!hasArrived(stream, length)) throw notReadyError(pyodide, stream);
      const { code, blob } = stream.shared.arrived;
      stream.shared.arrived = blob.length > length ? { blob: blob.subarray(length) } : undefined;
      if (code) throw errno(code);
      heap.set(blob.subarray(0, length), start);
      return Math.min(length, blob.length);
    },
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length */
    write(stream, heap, start, length) {
      for (let done = 0; done < length;) {
        const bytes = new Uint8Array(
          heap.buffer,
          heap.byteOffset + start + done,
          Math.min(length - done, MAX_BLOB_BYTES),
        );
        const { value, code } = askParent({ handle: stream.shared.parentDescriptor, action: { write: {} } }, bytes);
        if (code) throw errno(code);
        done += value;
      }
      return length;
    },
    /** @param {Stream} stream */
    getattr({ node: { mode, id } }) {
      const now = new Date();
      return {
        dev: 14,
        ino: id,
        mode,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        size: 0,
        atime: now,
        mtime: now,
        ctime: now,
        blocks: 0,
      };
    },
    /** @param {Stream} stream */
    dup: (stream) => stream.shared.users++,
    /** @param {Stream} stream */
    close: (stream) =>
      --stream.shared.users === 0 && askParent({ handle: stream.shared.parentDescriptor, action: "close" }),
  };
}

/**
 * Returns this file's members of Python's `host.js`.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {string[]} mountPoints
 */
export function setUpParentAccess(pyodide, mountPoints) {
  const { FS } = pyodide;
  return {
    /**
     * Connects this process's files and descriptors to its parent's.
     * @param {string} inherited the JSON of each descriptor, with whether its output goes to the call's reply
     * @param {string} packages the folder of installed packages
     */
    becomeChild(inherited, packages) {
      setParentFileReader(copyFromParent);
      for (const path of [packages, "/usr", "/usr/bin", "/usr/share"]) mirrorFolder(pyodide, FS.lookupPath(path).node);
      shareFiles(pyodide, [...OWN_FOLDERS, ...mountPoints]);
      const stream_ops = inheritedStreamOps(pyodide);
      for (const [descriptor, leadsToReply] of JSON.parse(inherited)) {
        const node = new FS.FSNode(FS.root, `stream-${descriptor}`, leadsToReply ? DEVICE_MODE : PIPE_MODE, 0);
        const shared = { flags: O_RDWR, parentDescriptor: descriptor, users: 1 };
        FS.createStream({ shared, node, path: `/dev/fd/${descriptor}`, seekable: false, stream_ops }, descriptor);
      }
    },
    /** @param {string} message as JSON @returns {string} the JSON of the reply's value */
    tellParent: (message) => JSON.stringify(askParent(JSON.parse(message)).value ?? null),
  };
}
