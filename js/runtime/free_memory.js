// Keeps down the pages that a session owns (python/_sandbox/sharing.py), and gives the system back those that malloc holds
// free. WebAssembly's memory cannot shrink, but its pages can be dropped.
//
// This reads the allocator's own books, which are dlmalloc's. Asking it for its free blocks would change them.

import { ops } from "./ops.js";

/** Smaller blocks are soon used again. */
const LEAST = 4 << 20;
const PAGE = 1 << 16;
/** What a free block holds at its start, and the last one at its end. */
const BOOKKEEPING = 64;

/** Places in `struct malloc_state`, in words. */
const [VICTIM_SIZE, TOP_SIZE, LEAST_ADDRESS, VICTIM, TOP, TREES, SEGMENT_BASE, SEGMENT_SIZE] = [2, 3, 4, 5, 6, 76, 112, 113];
/** Places in a free block of a tree, in words. Blocks of one size are in a ring. */
const [SIZE, NEXT_IN_RING, LEFT, RIGHT] = [1, 2, 4, 5];
/** The trees before this one hold blocks under 4 MiB. */
const [FIRST_TREE, TREE_COUNT] = [28, 32];
const IN_USE = 2;
/** A word of the state has a bit for each small bin that holds a block. Those of bin `n` have `8 * n` bytes. */
const [SMALL_MAP, SMALL_BIN_COUNT, OVERHEAD] = [0, 32, 4];
/** The count of references that CPython never changes. */
const IMMORTAL = 5 << 28;

/** @param {import("../types.js").Module} module @returns {number} the state's place in words, or -1 */
function findState({ HEAPU32: words, ___heap_base: heapBase }) {
  const statics = words.subarray(0, heapBase >>> 2);
  for (let place = statics.indexOf(heapBase); place >= 0; place = statics.indexOf(heapBase, place + 1)) {
    const state = place - LEAST_ADDRESS;
    const [top, size] = [words[state + TOP], words[state + TOP_SIZE]];
    const footer = words[state + SEGMENT_BASE] + words[state + SEGMENT_SIZE] - (top + size);
    const hasTop = top >= heapBase && words[(top >>> 2) + SIZE] === size + 1 && footer > 0 && footer <= BOOKKEEPING;
    if (hasTop) return state;
  }
  return -1;
}

/** Each with its size. @param {Uint32Array} words @param {number} state @returns {[number, number][]} */
function freeBlocks(words, state) {
  const blocks = new Set();
  const waiting = [...words.subarray(state + TREES + FIRST_TREE, state + TREES + TREE_COUNT)];
  for (const node of waiting) {
    if (!node || blocks.has(node)) continue;
    waiting.push(words[(node >>> 2) + LEFT], words[(node >>> 2) + RIGHT]);
    for (let block = node; block && !blocks.has(block); block = words[(block >>> 2) + NEXT_IN_RING]) blocks.add(block);
  }
  if (words[state + VICTIM_SIZE] >= LEAST) blocks.add(words[state + VICTIM]);
  if (words[state + TOP_SIZE] >= LEAST) blocks.add(words[state + TOP]);
  const free = [...blocks].filter((block) => !(words[(block >>> 2) + SIZE] & IN_USE));
  return free.map((block) => [block, (words[(block >>> 2) + SIZE] & ~7) >>> 0]);
}

/** @param {import("../types.js").Module} module */
export function serveFreeMemory(module) {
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
    /** @param {number[]} addresses of Python's objects */
    immortalise(addresses) {
      for (const address of addresses) module.HEAPU32[address >>> 2] = IMMORTAL;
    },
    returnFreeMemory() {
      state ??= findState(module);
      for (const [block, size] of state < 0 ? [] : freeBlocks(module.HEAPU32, state)) {
        const [start, end] = [Math.ceil((block + BOOKKEEPING) / PAGE) * PAGE, Math.floor((block + size - BOOKKEEPING) / PAGE) * PAGE];
        if (size >= LEAST) ops.op_drop_pages(module.HEAPU8, start, end - start);
      }
    },
  };
}
