// Reduces the memory that a session owns, for python/_sandbox/shared_pages.py and main.py: it keeps pages shared with other
// sessions, and gives the system back the pages that malloc holds free. WebAssembly's memory cannot shrink, but its
// pages can be dropped.
//
// This file reads the internal state of the allocator, dlmalloc. Asking the allocator for its free blocks would change
// them.

import { ops } from "./ops.js";

/** The smallest free block whose pages are dropped. Smaller blocks are soon used again. */
const MIN_RETURNED_BYTES = 4 << 20;
const PAGE_BYTES = 1 << 16;
/** The allocator's own data at the start of a free block, and at the end of the last block. */
const BLOCK_METADATA_BYTES = 64;

/** Offsets in `struct malloc_state`, in words. The "victim" is dlmalloc's preferred block for splitting. */
const [VICTIM_SIZE, TOP_SIZE, LEAST_ADDRESS, VICTIM] = [2, 3, 4, 5];
const [TOP, TREES, SEGMENT_BASE, SEGMENT_SIZE] = [6, 76, 112, 113];
/** Offsets in a free block of a tree, in words. Blocks of one size are in a ring. */
const [SIZE, NEXT_IN_RING, LEFT, RIGHT] = [1, 2, 4, 5];
/** The trees before `FIRST_TREE` hold blocks under 4 MiB. */
const [FIRST_TREE, TREE_COUNT] = [28, 32];
const IN_USE = 2;
/**
 * The word at `SMALL_MAP` has a bit for each small bin that holds a block. The blocks of bin `n` have `8 * n` bytes.
 */
const [SMALL_MAP, SMALL_BIN_COUNT, OVERHEAD] = [0, 32, 4];
/** The count of references that CPython never changes. */
const IMMORTAL = 5 << 28;

/**
 * Searches the static data for dlmalloc's `struct malloc_state`.
 * @param {import("../types.js").Module} module
 * @returns {number} the state's address in words, or -1 if it is not found
 */
function findState({ HEAPU32: words, ___heap_base: heapBase }) {
  const statics = words.subarray(0, heapBase >>> 2);
  for (let index = statics.indexOf(heapBase); index >= 0; index = statics.indexOf(heapBase, index + 1)) {
    const state = index - LEAST_ADDRESS;
    const [top, size] = [words[state + TOP], words[state + TOP_SIZE]];
    const footer = words[state + SEGMENT_BASE] + words[state + SEGMENT_SIZE] - (top + size);
    const hasTop =
      top >= heapBase && words[(top >>> 2) + SIZE] === size + 1 && footer > 0 && footer <= BLOCK_METADATA_BYTES;
    if (hasTop) return state;
  }
  return -1;
}

/**
 * Returns the address and the size of each large free block.
 * @param {Uint32Array} words
 * @param {number} state
 * @returns {[number, number][]}
 */
function freeBlocks(words, state) {
  const blocks = new Set();
  const unvisited = [...words.subarray(state + TREES + FIRST_TREE, state + TREES + TREE_COUNT)];
  for (const node of unvisited) {
    if (!node || blocks.has(node)) continue;
    unvisited.push(words[(node >>> 2) + LEFT], words[(node >>> 2) + RIGHT]);
    for (let block = node; block && !blocks.has(block); block = words[(block >>> 2) + NEXT_IN_RING]) blocks.add(block);
  }
  if (words[state + VICTIM_SIZE] >= MIN_RETURNED_BYTES) blocks.add(words[state + VICTIM]);
  if (words[state + TOP_SIZE] >= MIN_RETURNED_BYTES) blocks.add(words[state + TOP]);
  const free = [...blocks].filter((block) => !(words[(block >>> 2) + SIZE] & IN_USE));
  return free.map((block) => [block, (words[(block >>> 2) + SIZE] & ~7) >>> 0]);
}

/** Returns this file's members of Python's `host.js`. @param {import("../types.js").Module} module */
export function setUpFreeMemory(module) {
  /** @type {number | undefined} */
  let state;
  return {
    /** Takes the small free blocks for good, so that what is allocated from now on lies together. */
    fillGaps() {
      state ??= findState(module);
      for (let bin = 0; bin < SMALL_BIN_COUNT && state >= 0; bin++) {
        while (module.HEAPU32[state + SMALL_MAP] & (1 << bin)) module._malloc(8 * bin - OVERHEAD);
      }
    },
    /**
     * Stops CPython from counting references to objects, and so from writing to their pages.
     * @param {number[]} addresses of Python's objects
     */
    immortalise(addresses) {
      for (const address of addresses) module.HEAPU32[address >>> 2] = IMMORTAL;
    },
    /** Drops the whole pages inside each large free block. */
    returnFreeMemory() {
      state ??= findState(module);
      for (const [block, size] of state < 0 ? [] : freeBlocks(module.HEAPU32, state)) {
        const [start, end] = [
          Math.ceil((block + BLOCK_METADATA_BYTES) / PAGE_BYTES) * PAGE_BYTES,
          Math.floor((block + size - BLOCK_METADATA_BYTES) / PAGE_BYTES) * PAGE_BYTES,
        ];
        if (size >= MIN_RETURNED_BYTES) ops.op_drop_pages(module.HEAPU8, start, end - start);
      }
    },
  };
}
