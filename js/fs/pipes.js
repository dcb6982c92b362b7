// Pipes as a desktop has them. Emscripten's never wait, never fill and never end.

import * as fibers from "../runtime/fibers.js";

/** @typedef {any} Stream Emscripten's. If it can make a reader or a writer wait, its `stream_ops` have `isReady`. */

const CAPACITY = 1 << 20;
const [O_ACCMODE, O_NONBLOCK] = [3, 2048];

/** Fibers that wait for some stream. @type {Set<number>} */
const waiting = new Set();
let onChange = () => {};
/** Emscripten's own `write`. @type {(stream: Stream, bytes: Uint8Array, start: number, length: number) => number} */
let writeAtOnce;

/** Gives a restored pipe what was unread in it, before it has any ends. @param {any} node @param {Uint8Array} bytes */
export const refill = (node, bytes) => void writeAtOnce({ node }, bytes, 0, bytes.length);

/** @param {() => void} listener */
export function listen(listener) {
  onChange = listener;
}

/** Wakes all who wait for a stream, to look again. */
export function announceChange() {
  for (const fiber of waiting) fibers.unpark(fiber);
  waiting.clear();
  onChange();
}

/** @param {Stream} stream @param {"read" | "write"} purpose @returns {boolean} */
export const isReady = (stream, purpose) => stream.stream_ops.isReady?.(stream, purpose) ?? true;

/** The error for a read or a write that must wait. @param {import("../types.js").Pyodide} pyodide @param {Stream} stream */
export function notReady({ FS, ERRNO_CODES }, stream) {
  if (stream.flags & O_NONBLOCK) return new FS.ErrnoError(ERRNO_CODES.EAGAIN);
  fibers.signalBlocked();
  return new FS.ErrnoError(ERRNO_CODES.EINTR);
}

/** @param {import("../types.js").Pyodide} pyodide */
export function servePipes(pyodide) {
  const { FS, ERRNO_CODES } = pyodide;
  const operations = pyodide._module.PIPEFS.stream_ops;
  const { read, write, close } = operations;
  writeAtOnce = write;

  /** @param {Stream} stream */
  const unread = ({ node }) => node.pipe.buckets.reduce((/** @type {number} */ sum, /** @type {any} */ bucket) => sum + bucket.offset - bucket.roffset, 0);
  /** @param {Stream} stream */
  const hasOtherEnd = ({ node, flags }) =>
    FS.streams.some((/** @type {Stream} */ other) => other?.node.pipe === node.pipe && (other.flags & O_ACCMODE) !== (flags & O_ACCMODE));

  Object.assign(operations, {
    /** The end for writing is ready to be read once nobody reads the other. @param {Stream} stream @param {string} purpose */
    isReady(stream, purpose) {
      const canGoOn = purpose === "write" ? unread(stream) < CAPACITY : !(stream.flags & O_ACCMODE) && unread(stream) > 0;
      return canGoOn || !hasOtherEnd(stream);
    },
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length */
    read(stream, heap, start, length) {
      if (length > 0 && !isReady(stream, "read")) throw notReady(pyodide, stream);
      announceChange();
      return unread(stream) > 0 ? read(stream, heap, start, length) : 0;
    },
    /** @param {Stream} stream @param {Int8Array} heap @param {number} start @param {number} length */
    write(stream, heap, start, length) {
      if (!hasOtherEnd(stream)) throw new FS.ErrnoError(ERRNO_CODES.EPIPE);
      if (length > 0 && !isReady(stream, "write")) throw notReady(pyodide, stream);
      announceChange();
      // A write that may wait is never cut short, and the excess is only in the writer's own memory.
      return write(stream, heap, start, stream.flags & O_NONBLOCK ? Math.min(length, CAPACITY) : length);
    },
    /** @param {Stream} stream */
    close(stream) {
      announceChange();
      close(stream);
    },
  });

  return {
    /** @param {number} fiber is woken at the next change of any stream */
    watchStreams: (fiber) => void waiting.add(fiber),
    /** If not, `fiber` is woken when that may change. @param {number} descriptor @param {"read" | "write"} purpose @param {number} fiber */
    isStreamReady(descriptor, purpose, fiber) {
      const stream = FS.streams[descriptor];
      return !stream || isReady(stream, purpose) || !waiting.add(fiber);
    },
    /** Emscripten can only set this flag. @param {number} descriptor @param {boolean} blocks @returns {boolean} whether it is open */
    setBlocking(descriptor, blocks) {
      const stream = FS.streams[descriptor];
      if (stream) stream.flags = blocks ? stream.flags & ~O_NONBLOCK : stream.flags | O_NONBLOCK;
      return Boolean(stream);
    },
  };
}
