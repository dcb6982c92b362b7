// Lists a folder from one block of `struct dirent`s. Emscripten would look up each entry, which on a mount is a request each.

import { ops } from "../runtime/ops.js";

/** Where the fields are. The inode comes first. */
const [NEXT, LENGTH, TYPE, NAME] = [8, 16, 18, 19];

/** @param {Uint8Array} bytes @param {number} at */
const lengthAt = (bytes, at) => bytes[at + LENGTH] | (bytes[at + LENGTH + 1] << 8);

/** @param {Uint8Array} bytes */
export function namesIn(bytes) {
  const names = [];
  for (let at = 0; at < bytes.length; at += lengthAt(bytes, at)) {
    names.push(ops.op_from_utf8(bytes.subarray(at + NAME, bytes.indexOf(0, at + NAME))));
  }
  return names;
}

/** @param {{ name: string, id: number, mode: number }[]} nodes */
export function direntsOf(nodes) {
  const names = nodes.map(({ name }) => ops.op_to_utf8(name));
  const lengths = names.map((name) => (NAME + name.length + 8) & ~7);
  const bytes = new Uint8Array(lengths.reduce((sum, length) => sum + length, 0));
  const view = new DataView(bytes.buffer);
  let at = 0;
  nodes.forEach(({ id, mode }, index) => {
    view.setUint32(at, id, true);
    view.setUint32(at + NEXT, at + lengths[index], true);
    view.setUint16(at + LENGTH, lengths[index], true);
    bytes[at + TYPE] = mode >> 12;
    bytes.set(names[index], at + NAME);
    at += lengths[index];
  });
  return bytes;
}

/** @param {() => import("../types.js").Module} module @param {Record<string, any>} emscriptens the stock imports */
export function direntImports(module, { __syscall_getdents64 }) {
  return {
    /** @param {number} descriptor @param {number} buffer @param {number} room */
    __syscall_getdents64(descriptor, buffer, room) {
      const stream = module().FS.streams[descriptor];
      if (!stream?.node.node_ops.dirents) return __syscall_getdents64(descriptor, buffer, room);
      try {
        if (stream.position === 0 || !stream.dirents) stream.dirents = stream.node.node_ops.dirents(stream.node);
      } catch (/** @type {any} */ error) {
        return -(error.errno ?? module().ERRNO_CODES.EIO);
      }
      const { dirents, position: start } = stream;
      let end = start;
      // A length of 0 means that a seek has left the entries' bounds.
      for (let length; (length = lengthAt(dirents, end)) && end + length - start <= room >>> 0; ) end += length;
      module().HEAPU8.set(dirents.subarray(start, end), buffer >>> 0);
      stream.position = end;
      return end - start;
    },
  };
}
