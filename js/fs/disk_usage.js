// Gives `statvfs`, and so `shutil.disk_usage`, real figures. Emscripten's are constants. js/main.js installs this.

/**
 * In bytes. `available` is the part of `free` that this user may take.
 * @typedef {{ total: number, free: number, available: number }} DiskUsage
 */

const MIN_BLOCK_BYTES = 4096;

/**
 * The bytes that the files beneath `node` take in memory. A wheel's unopened files take none.
 * @param {any} node
 * @returns {number}
 */
function bytesBeneath({ contents }) {
  if (ArrayBuffer.isView(contents)) return contents.byteLength;
  return Object.values(contents ?? {}).reduce((sum, child) => sum + bytesBeneath(child), 0);
}

/**
 * A mount (a folder of the host) has its disk's figures. The session's own files share `--max-memory` with Python's
 * heap.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {number} maxMemory
 */
export function setUpDiskUsage({ FS, _module: module }, maxMemory) {
  /** @returns {DiskUsage} */
  function inMemoryUsage() {
    const free = Math.max(0, maxMemory - module.HEAPU8.length - bytesBeneath(FS.root));
    return { total: maxMemory, free, available: free };
  }

  const { statfsNode } = FS;
  FS.diskUsage = (/** @type {any} */ node) => node.node_ops.diskUsage?.(node) ?? inMemoryUsage();
  FS.statfsNode = (/** @type {any} */ node) => {
    const { total, free, available } = FS.diskUsage(node);
    // The C library counts blocks in 32 bits.
    const bsize = Math.max(MIN_BLOCK_BYTES, 2 ** Math.ceil(Math.log2(total / 2 ** 31)));
    const [blocks, bfree, bavail] = [total, free, available].map((bytes) => Math.floor(bytes / bsize));
    // A file system with no limit on its files gives 0 for both.
    return { ...statfsNode(node), bsize, blocks, bfree, bavail, files: 0, ffree: 0 };
  };
}
