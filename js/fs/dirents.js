// Lists a folder from one block of C's `struct dirent`s, for remote_files.js. Emscripten would look up each entry,
// which in a folder of the host or of a parent process costs a request each.

import { ops } from "../runtime/ops.js";

/** The offsets of the fields of `struct dirent`. The inode comes first. */
const [NEXT, LENGTH, TYPE, NAME] = [8, 16, 18, 19];

/** @param {Uint8Array} bytes @param {number} offset */
const lengthAt = (bytes, offset) => bytes[offset + LENGTH] | (bytes[offset + LENGTH + 1] << 8);

/** Returns the names in a block of `struct dirent`s. @param {Uint8Array} bytes */
export function namesIn(bytes) {
  const names = [];
  for (let offset = 0; offset < bytes.length; offset += lengthAt(bytes, offset)) {
    names.push(ops.op_from_utf8(bytes.subarray(offset + NAME, bytes.indexOf(0, offset + NAME))));
  }
  return names;
}

/** Encodes nodes as a block of `struct dirent`s. @param {{ name: string, id: number, mode: number }[]} nodes */
export function direntsOf(nodes) {
  const names = nodes.map(({ name }) => ops.op_to_utf8(name));
  const lengths = names.map((name) => (NAME + name.length + 8) & ~7);
  const bytes = new Uint8Array(lengths.reduce((sum, length) => sum + length, 0));
  const view = new DataView(bytes.buffer);
  let offset = 0;
  nodes.forEach(({ id, mode }, index) => {
    view.setUint32(offset, id, true);
    view.setUint32(offset + NEXT, offset + lengths[index], true);
    view.setUint16(offset + LENGTH, lengths[index], true);
    bytes[offset + TYPE] = mode >> 12;
    bytes.set(names[index], offset + NAME);
    offset += lengths[index];
  });
  return bytes;
}

/**
 * Returns a replacement for `getdents64` that uses a node's `dirents` operation, if it has one.
 * @param {() => import("../types.js").Module} module
 * @param {Record<string, any>} stockImports Emscripten's own imports
 */
export function direntImports(module, { __syscall_getdents64 }) {
  return {
    /** @param {number} descriptor @param {number} buffer @param {number} capacity */
    __syscall_getdents64(descriptor, buffer, capacity) {
      const stream = module().FS.streams[descriptor];
      if (!stream?.node.node_ops.dirents) return __syscall_getdents64(descriptor, buffer, capacity);
      try {
        if (stream.position === 0 || !stream.dirents) stream.dirents = stream.node.node_ops.dirents(stream.node);
      } catch (/** @type {any} */ error) {
        return -(error.errno ?? module().ERRNO_CODES.EIO);
      }
      const { dirents, position: start } = stream;
      let end = start;
      // A length of 0 means that a seek has left the entries' bounds.
      for (let length = lengthAt(dirents, end); length; length = lengthAt(dirents, end)) {
        if (end + length - start > capacity >>> 0) break;
        end += length;
      }
      module().HEAPU8.set(dirents.subarray(start, end), buffer >>> 0);
      stream.position = end;
      return end - start;
    },
  };
}
