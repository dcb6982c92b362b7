// An Emscripten file system whose every operation is a request to the broker. Nothing is cached, so it is live.

import { call, CHUNK, EMPTY } from "./wire.js";

/** @typedef {any} Node Emscripten's */
/** @typedef {any} Stream Emscripten's */

/** A file or folder on a mount. @typedef {{ point: string, path: string, mode: number }} Place */

const FOLDER = 0o040755;
const [O_WRONLY, O_ACCMODE, O_APPEND, O_PATH] = [1, 3, 1024, 1 << 21];
const [SEEK_CUR, SEEK_END] = [1, 2];

/** @param {import("./types.js").Pyodide} pyodide @param {string[]} points */
export function serveMounts({ FS, ERRNO_CODES, _module: Module }, points) {
  /** Any other exception that is thrown through C would be fatal. @param {string} code */
  const errno = (code) => new FS.ErrnoError(ERRNO_CODES[code] ?? ERRNO_CODES.EIO);

  /** @param {object} request @param {Uint8Array} blob @param {Uint8Array} into */
  function demand(request, blob = EMPTY, into = EMPTY) {
    const { value, code } = call(request, blob, into);
    if (code) throw errno(code);
    return value;
  }

  /** @param {Node} node @param {string} [name] of a child @returns {string} */
  function pathOf(node, name) {
    const parts = name === undefined ? [] : [name];
    for (; !FS.isRoot(node); node = node.parent) parts.unshift(node.name);
    if (!parts.every((part) => part.isWellFormed())) throw errno("EILSEQ");
    return parts.join("/");
  }

  /** @param {Node} node @param {string | undefined} name @param {object | string} action */
  const onPath = (node, name, action) => demand({ path: { mount: node.mount.opts.index, path: pathOf(node, name), action } });

  /** @param {Stream} stream @param {object | string} action @param {Uint8Array} blob @param {Uint8Array} into */
  const onHandle = (stream, action, blob = EMPTY, into = EMPTY) =>
    demand({ handle: { handle: stream.shared.handle, action } }, blob, into);

  /** @param {Node} node @param {any} stat */
  const attributes = (node, { atime = 0, mtime = 0, ctime = 0, size = 0, ...rest }) => ({
    ...{ dev: 100 + node.mount.opts.index, ino: 1, nlink: 1, uid: 0, gid: 0, rdev: 0, size, ...rest },
    ...{ atime: new Date(atime), mtime: new Date(mtime), ctime: new Date(ctime), blocks: Math.ceil(size / 512) },
  });

  /** @param {Node} node @param {any} wanted @param {(action: object) => void} send */
  function change(node, { size, mode, atime, mtime }, send) {
    // Emscripten follows each creation with a chmod, which would defeat the host's umask.
    if (node.isNew && mode !== undefined) return void (node.isNew = false);
    if ([size, mode, atime, mtime].some((value) => typeof value === "number")) send({ change: { size, mode, atime, mtime } });
  }

  /** @param {Node} parent @param {string} name @param {number} mode */
  const makeNode = (parent, name, mode) => Object.assign(new FS.FSNode(parent, name, mode, 0), { node_ops, stream_ops });

  const node_ops = {
    /** @param {Node} parent @param {string} name */
    lookup: (parent, name) => makeNode(parent, name, onPath(parent, name, "stat").mode | 0o700),
    /** @param {Node} node */
    getattr(node) {
      try {
        return attributes(node, onPath(node, undefined, "stat"));
      } catch (error) {
        // The data folder is made at the first write.
        if (FS.isRoot(node)) return attributes(node, { mode: FOLDER });
        throw error;
      }
    },
    /** @param {Node} node @param {object} wanted */
    setattr: (node, wanted) => change(node, wanted, (action) => onPath(node, undefined, action)),
    /** @param {Node} parent @param {string} name @param {number} mode */
    mknod(parent, name, mode) {
      if (!FS.isDir(mode) && !FS.isFile(mode)) throw errno("EPERM");
      onPath(parent, name, FS.isDir(mode) ? "make_folder" : { create: { mode: creationMode } });
      if (FS.isDir(mode) && (mode & 0o055) !== 0o055) {
        onPath(parent, name, { change: { mode: onPath(parent, name, "stat").mode & (mode | 0o700) & 0o777 } });
      }
      return Object.assign(makeNode(parent, name, mode), { isNew: true });
    },
    /** @param {Node} node @param {Node} folder @param {string} name */
    rename(node, folder, name) {
      onPath(node, undefined, { rename: { to: pathOf(folder, name) } });
      node.name = name;
    },
    /** @param {Node} parent @param {string} name */
    unlink: (parent, name) => onPath(parent, name, "remove"),
    /** @param {Node} parent @param {string} name */
    rmdir: (parent, name) => onPath(parent, name, "remove_folder"),
    /** @param {Node} node */
    readdir: (node) => [".", "..", ...onPath(node, undefined, "list")],
    /** @param {Node} node */
    readlink(node) {
      if (!FS.isLink(node.mode)) throw errno("EINVAL");
      return onPath(node, undefined, "read_link");
    },
  };

  const stream_ops = {
    /** @param {Stream} stream */
    open(stream) {
      if (FS.isDir(stream.node.mode) || stream.flags & O_PATH) return;
      const access = stream.flags & O_ACCMODE;
      const open = { read: access !== O_WRONLY, write: access !== 0, append: access !== 0 && !!(stream.flags & O_APPEND) };
      try {
        Object.assign(stream.shared, { handle: onPath(stream.node, undefined, { open }), users: 1 });
      } catch (error) {
        FS.closeStream(stream.fd);
        throw error;
      }
    },
    /** @param {Stream} stream */
    dup: (stream) => stream.shared.users++,
    /** @param {Stream} stream */
    close: (stream) => --stream.shared.users === 0 && onHandle(stream, "close"),
    /** @param {Stream} stream */
    getattr: (stream) => (stream.shared.handle ? attributes(stream.node, onHandle(stream, "stat")) : node_ops.getattr(stream.node)),
    /** @param {Stream} stream @param {object} wanted */
    setattr: (stream, wanted) => change({}, wanted, (action) => onHandle(stream, action)),
    /** @param {Stream} stream */
    fsync: (stream) => (stream.shared.handle && onHandle(stream, "sync"), 0),
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length @param {number} position */
    read(stream, heap, start, length, position) {
      let done = 0;
      while (done < length) {
        const into = new Uint8Array(heap.buffer, heap.byteOffset + start + done, Math.min(length - done, CHUNK));
        const count = onHandle(stream, { read: { offset: position + done, len: into.length } }, EMPTY, into);
        done += count;
        if (count < into.length) break;
      }
      return done;
    },
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length @param {number} position */
    write(stream, heap, start, length, position) {
      let done = 0;
      while (done < length) {
        const bytes = new Uint8Array(heap.buffer, heap.byteOffset + start + done, Math.min(length - done, CHUNK));
        done += onHandle(stream, { write: { offset: position + done } }, bytes);
      }
      return done;
    },
    /** @param {Stream} stream @param {number} offset @param {number} whence */
    llseek(stream, offset, whence) {
      const base = whence === SEEK_CUR ? stream.position : whence === SEEK_END ? stream_ops.getattr(stream).size : 0;
      if (base + offset < 0) throw errno("EINVAL");
      return base + offset;
    },
    /** A mapping is a copy, which `msync` writes back. @param {Stream} stream @param {number} length @param {number} position */
    mmap(stream, length, position) {
      const ptr = Module.mmapAlloc(length) >>> 0;
      if (!ptr) throw errno("ENOMEM");
      stream_ops.read(stream, new Int8Array(Module.HEAPU8.buffer), ptr, length, position);
      return { ptr, allocated: true };
    },
    /** @param {Stream} stream @param {Int8Array} bytes @param {number} position @param {number} length */
    msync: (stream, bytes, position, length) => (stream_ops.write(stream, bytes, 0, length, position), 0),
  };

  // Emscripten would answer from its table of nodes, and it creates every file with mode 777.
  const { lookupNode, open } = FS;
  let creationMode = 0o666;
  FS.lookupNode = (/** @type {Node} */ parent, /** @type {string} */ name) =>
    parent.node_ops === node_ops && FS.isDir(parent.mode) ? node_ops.lookup(parent, name) : lookupNode(parent, name);
  FS.open = (/** @type {string} */ path, /** @type {number} */ flags, mode = 0o666) => open(path, flags, (creationMode = mode & 0o777));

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
