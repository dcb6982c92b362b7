// What a parent does for a child: all that touches its streams, and the files that are in the parent's memory.
// js/subprocess/parent.js asks.

import { direntsOf } from "../fs/dirents.js";
import { ops } from "../runtime/ops.js";
import { isReady } from "../fs/pipes.js";
import { CHUNK } from "../runtime/wire.js";

/** @typedef {import("./table.js").Child} Child */
/** @typedef {{ value?: unknown, blob?: Uint8Array, code?: string }} Reply */

const [O_WRONLY, O_RDWR, O_CREAT, O_EXCL, O_APPEND] = [1, 2, 64, 128, 1024];
/** The handles of files that a child opens come after the numbers of the descriptors that it was given. */
const FIRST_HANDLE = 1 << 16;

/** @param {any} stat */
const describe = ({ mode, size, ino, nlink, atime, mtime, ctime }) => ({ mode, size, ino, nlink, atime: +atime, mtime: +mtime, ctime: +ctime });

/** @param {import("../types.js").Pyodide} pyodide @param {any} error */
const codeOf = ({ ERRNO_CODES }, error) => Object.keys(ERRNO_CODES).find((name) => ERRNO_CODES[name] === error?.errno) ?? "EIO";

/** An action is its name, or an object with its name as the only key. @param {any} action @returns {[string, any]} */
const unpack = (action) => (typeof action === "string" ? [action, {}] : Object.entries(action)[0]);

/** @param {import("../types.js").Pyodide} pyodide @param {Child} child @param {any} message */
export function mustWait({ FS }, child, { handle, action }) {
  const stream = handle !== undefined && FS.streams[child.descriptors[handle]];
  const [purpose] = stream ? unpack(action) : [];
  return (purpose === "read" || purpose === "write") && !isReady(stream, purpose);
}

/**
 * @param {import("../types.js").Pyodide} pyodide @param {Child} child @param {import("./table.js").Errand} errand
 * @param {() => number} freeDescriptor @returns {Reply}
 */
export function doErrand(pyodide, child, { message, blob }, freeDescriptor) {
  const { FS } = pyodide;
  /** @param {string} path @param {number} flags */
  function open(path, flags) {
    const stream = FS.open(path, flags);
    try {
      const { fd } = FS.dupStream(stream, freeDescriptor());
      child.descriptors[FIRST_HANDLE + fd] = fd;
      return FIRST_HANDLE + fd;
    } finally {
      FS.close(stream);
    }
  }
  try {
    if (message.path !== undefined) return onPath(pyodide, `/${message.path}`, unpack(message.action), open);
    if (message.handle !== undefined) return onHandle(pyodide, child, message.handle, unpack(message.action), blob);
    if (message.catches) child.catches = message.catches;
    if (message.installed) child.installs.push(message.installed);
    for (const path of message.written ?? []) FS.trackingDelegate.onWriteToFile(path);
    return { value: message.takesSignals ? child.signals.splice(0) : null };
  } catch (error) {
    return { code: codeOf(pyodide, error) };
  }
}

/**
 * @param {import("../types.js").Pyodide} pyodide @param {string} path @param {[string, any]} action
 * @param {(path: string, flags: number) => number} open @returns {Reply}
 */
function onPath(pyodide, path, [name, details], open) {
  const { FS } = pyodide;
  const folder = () => FS.lookupPath(path, { follow: true }).node;
  /** @param {any} node @returns {any[]} */
  const nodesIn = (node) => node.node_ops.readdir(node).slice(2).map((/** @type {string} */ name) => FS.lookupNode(node, name));
  switch (name) {
    case "stat":
      return { value: describe(FS.lstat(path)) };
    case "trace":
    case "trace_and_list":
      return { value: trace(pyodide, path) };
    case "entries": {
      const node = folder();
      return { blob: node.node_ops.dirents?.(node) ?? direntsOf(nodesIn(node)) };
    }
    case "mirror": {
      const entries = nodesIn(folder()).map(({ name, mode, usedBytes, origin, link }) => ({ name, mode, size: usedBytes, origin, link }));
      return { blob: ops.op_to_utf8(JSON.stringify(entries)) };
    }
    case "content":
      return { blob: readPart(FS, path, details.offset) };
    case "disk_usage":
      return { value: FS.diskUsage(folder()) };
    case "read_link":
      return { value: FS.readlink(path) };
    case "open":
      return { value: open(path, (details.write ? (details.read ? O_RDWR : O_WRONLY) : 0) | (details.append ? O_APPEND : 0)) };
    case "create":
      // The child opens it next, and may do so whatever its mode.
      FS.close(FS.open(path, O_CREAT | O_EXCL | O_WRONLY, details.mode | 0o600));
      return {};
    case "make_folder":
      FS.mkdir(path);
      return {};
    case "make_link":
      FS.symlink(details.target, path);
      return {};
    case "remove":
      FS.unlink(path);
      return {};
    case "remove_folder":
      FS.rmdir(path);
      return {};
    case "rename":
      FS.rename(path, `/${details.to}`);
      return {};
    case "change":
      return change(FS, null, FS.lookupPath(path).node, details);
    default:
      return { code: "ENOSYS" };
  }
}

/** @param {import("../types.js").Pyodide} pyodide @param {string} path */
function trace(pyodide, path) {
  const parts = path.split("/").slice(1);
  for (let folders = 0; ; folders++) {
    try {
      const stat = describe(pyodide.FS.lstat(`/${parts.slice(0, folders + 1).join("/")}`));
      if (folders === parts.length - 1 || !pyodide.FS.isDir(stat.mode)) return { folders, stat };
    } catch (error) {
      return { folders, code: codeOf(pyodide, error) };
    }
  }
}

/** @param {any} FS @param {any} stream @param {number} length @param {number} [offset] */
function read(FS, stream, length, offset) {
  const bytes = new Uint8Array(Math.min(length, CHUNK));
  return bytes.subarray(0, FS.read(stream, bytes, 0, bytes.length, offset));
}

/** @param {any} FS @param {string} path @param {number} offset */
function readPart(FS, path, offset) {
  const stream = FS.open(path, 0);
  try {
    return read(FS, stream, stream.node.usedBytes - offset, offset);
  } finally {
    FS.close(stream);
  }
}

/** @param {any} FS @param {any} stream @param {any} node @param {any} wanted @returns {Reply} */
function change(FS, stream, node, { size, mode, atime, mtime }) {
  if (typeof size === "number") FS.doTruncate(stream, node, size);
  if (typeof mode === "number") FS.doChmod(stream, node, mode);
  if (typeof (atime ?? mtime) === "number") FS.doSetAttr(stream, node, { atime: atime ?? undefined, mtime: mtime ?? undefined });
  return {};
}

/**
 * With no offset, a read or a write is at the stream's own.
 * @param {import("../types.js").Pyodide} pyodide @param {Child} child @param {number} handle
 * @param {[string, any]} action @param {Uint8Array} blob @returns {Reply}
 */
function onHandle({ FS }, child, handle, [name, details], blob) {
  const stream = FS.getStreamChecked(child.descriptors[handle]);
  switch (name) {
    case "stat":
      return { value: describe(FS.fstat(stream.fd)) };
    case "read": {
      const bytes = read(FS, stream, details.len, details.offset);
      return { value: bytes.length, blob: bytes };
    }
    case "write":
      return { value: FS.write(stream, blob, 0, blob.length, stream.flags & O_APPEND ? undefined : details.offset) };
    case "change":
      return change(FS, stream, stream.node, details);
    case "sync":
      return {};
    case "close":
      delete child.descriptors[handle];
      FS.close(stream);
      return {};
    default:
      return { code: "ENOSYS" };
  }
}
