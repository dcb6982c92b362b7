// Makes pipes behave as on a desktop. Emscripten's pipes never block, never fill and never reach end of file. This file
// also wakes the fibers (Python's threads) that wait for a stream, for python/_sandbox/fibers.py and js/subprocess/.

import * as fibers from "../runtime/fibers.js";

/**
 * @typedef {any} Stream an open file of Emscripten's file system. If it can make a reader or a writer wait, its
 *   `stream_ops` have `isReady`.
 */

const PIPE_CAPACITY_BYTES = 1 << 20;
const [O_ACCMODE, O_NONBLOCK] = [3, 2048];

/** Fibers that wait for some stream. @type {Set<number>} */
const waiting = new Set();
let onChange = () => {};
/** Emscripten's own `write`. @type {(stream: Stream, bytes: Uint8Array, start: number, length: number) => number} */
let stockWrite;

/**
 * Gives a restored pipe what was unread in it, before it has any ends.
 * @param {any} node
 * @param {Uint8Array} bytes
 */
export const restorePipeContent = (node, bytes) => void stockWrite({ node }, bytes, 0, bytes.length);

/** @param {() => void} listener */
export function setStreamChangeListener(listener) {
  onChange = listener;
}

/** Wakes all that wait for a stream, so that each checks its stream again. */
export function notifyStreamChange() {
  for (const fiber of waiting) fibers.unpark(fiber);
  waiting.clear();
  onChange();
}

/** @param {Stream} stream @param {"read" | "write"} purpose @returns {boolean} */
export const isReady = (stream, purpose) => stream.stream_ops.isReady?.(stream, purpose) ?? true;

/**
 * Returns the error for a read or a write that must wait. After EINTR, CPython waits in a signal handler and tries
 * again.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {Stream} stream
 */
export function notReadyError({ FS, ERRNO_CODES }, stream) {
  if (stream.flags & O_NONBLOCK) return new FS.ErrnoError(ERRNO_CODES.EAGAIN);
  fibers.signalBlocked();
  return new FS.ErrnoError(ERRNO_CODES.EINTR);
}

/**
 * Replaces the operations of Emscripten's pipes, and returns this file's members of Python's `host.js`.
 * @param {import("../types.js").Pyodide} pyodide
 */
export function setUpPipes(pyodide) {
  const { FS, ERRNO_CODES } = pyodide;
  const operations = pyodide._module.PIPEFS.stream_ops;
  const { read, write, close } = operations;
  stockWrite = write;

  /** @param {Stream} stream */
  const unreadBytes = ({ node }) =>
    node.pipe.buckets.reduce(
      (/** @type {number} */ sum, /** @type {any} */ bucket) => sum + bucket.offset - bucket.roffset,
      0,
    );
  /** @param {Stream} stream */
  const hasOtherEnd = ({ node, flags }) =>
    FS.streams.some(
      (/** @type {Stream} */ other) =>
        other?.node.pipe === node.pipe && (other.flags & O_ACCMODE) !== (flags & O_ACCMODE),
    );

  Object.assign(operations, {
    /**
     * Returns whether a read or a write would not block. The write end counts as readable once the read end is closed.
     * @param {Stream} stream
     * @param {string} purpose
     */
    isReady(stream, purpose) {
      const canGoOn =
        purpose === "write"
          ? unreadBytes(stream) < PIPE_CAPACITY_BYTES
          : !(stream.flags & O_ACCMODE) && unreadBytes(stream) > 0;
      return canGoOn || !hasOtherEnd(stream);
    },
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length */
    read(stream, heap, start, length) {
      if (length > 0 && !isReady(stream, "read")) throw notReadyError(pyodide, stream);
      notifyStreamChange();
      return unreadBytes(stream) > 0 ? read(stream, heap, start, length) : 0;
    },
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length */
    write(stream, heap, start, length) {
      if (!hasOtherEnd(stream)) throw new FS.ErrnoError(ERRNO_CODES.EPIPE);
      if (length > 0 && !isReady(stream, "write")) throw notReadyError(pyodide, stream);
      notifyStreamChange();
      // A write that may wait is never cut short, and the excess is only in the writer's own memory.
      return write(stream, heap, start, stream.flags & O_NONBLOCK ? Math.min(length, PIPE_CAPACITY_BYTES) : length);
    },
    /** @param {Stream} stream */
    close(stream) {
      notifyStreamChange();
      close(stream);
    },
  });

  return {
    /** @param {number} fiber is woken at the next change of any stream */
    watchStreams: (fiber) => void waiting.add(fiber),
    /**
     * Returns whether a read or a write would not block. If it would, `fiber` is woken when that may change.
     * @param {number} descriptor
     * @param {"read" | "write"} purpose
     * @param {number} fiber
     */
    isStreamReady(descriptor, purpose, fiber) {
      const stream = FS.streams[descriptor];
      if (!stream || isReady(stream, purpose)) return true;
      waiting.add(fiber);
      return false;
    },
    /**
     * Clears or sets O_NONBLOCK. Emscripten's `fcntl` can only set it.
     * @param {number} descriptor
     * @param {boolean} blocks
     * @returns {boolean} whether the descriptor is open
     */
    setBlocking(descriptor, blocks) {
      const stream = FS.streams[descriptor];
      if (stream) stream.flags = blocks ? stream.flags & ~O_NONBLOCK : stream.flags | O_NONBLOCK;
      return Boolean(stream);
    },
  };
}
