// Sends the bytes of an image (an interpreter saved as data) to the server and reads them back (src/wire/image.rs), for
// the other files of this folder. An image is a list of byte strings, its pieces. Each piece is cut into chunks, which
// are known by their digests, so that a chunk that the server has is not sent again.

import { ops } from "../runtime/ops.js";
import { EMPTY, MAX_BLOB_BYTES, report, requestSync } from "../runtime/wire.js";

const CHUNK_BYTES = 1 << 16;
const DIGEST_BYTES = 16;

/**
 * The `len` bytes from `at` in a piece, which the server has at `offset`.
 * @typedef {{ at: number, offset: number, len: number }} ByteRun
 */
/**
 * Where a piece's bytes are. `lent` runs are in a file that the server has passed to this process for the restore, and
 * `kept` runs must be requested. Bytes in no run are zeros.
 * @typedef {{ len: number, lent: ByteRun[], kept: ByteRun[] }} PieceLayout
 */
/** @typedef {{ length: number, digests: Uint8Array }} PieceSummary */

/** @param {Uint8Array} digests */
function hexDigests(digests) {
  const text = digests.toHex();
  const width = 2 * DIGEST_BYTES;
  return Array.from({ length: text.length / width }, (_, index) => text.slice(index * width, (index + 1) * width));
}

/** Sends the pieces of one image. Each `add` returns the number by which a {@link PieceReader} finds the piece. */
export class PieceWriter {
  /** @param {Uint8Array} digests of the chunks that the server has */
  constructor(digests) {
    this.sent = new Set(hexDigests(digests));
    /** @type {PieceSummary[]} */
    this.summaries = [];
    /** False once the save has met something that a restore cannot bring back. */
    this.isWhole = true;
    /** The wheels that hold the content of the image's files. @type {Set<string>} */
    this.wheels = new Set();
  }

  /** @param {Uint8Array} bytes */
  add(bytes) {
    const [digests, piece] = [ops.op_chunk_digests(bytes), this.summaries.length];
    hexDigests(digests).forEach((key, index) => {
      if (!this.sent.has(key)) {
        report({ type: "chunk", piece, index }, bytes.subarray(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES));
      }
      this.sent.add(key);
    });
    return this.summaries.push({ length: bytes.length, digests }) - 1;
  }

  /** @param {unknown} value */
  addJson(value) {
    return this.add(ops.op_to_utf8(JSON.stringify(value)));
  }

  /**
   * Adds bytes that never change. They are read again only if the server lacks them.
   * @param {{ summary?: PieceSummary }} cache keeps the length and the digests of the bytes between saves
   * @param {() => Uint8Array} read
   */
  addConstant(cache, read) {
    const { summary } = cache;
    if (summary && hexDigests(summary.digests).every((key) => this.sent.has(key))) {
      return this.summaries.push(summary) - 1;
    }
    const bytes = read();
    const number = this.add(bytes);
    releaseBuffer(bytes);
    cache.summary = this.summaries[number];
    return number;
  }

  /** Ends the image by sending each piece's length and digests. */
  finish() {
    const LENGTH_FIELD_BYTES = 8;
    const list = new Uint8Array(
      this.summaries.reduce((sum, { digests }) => sum + LENGTH_FIELD_BYTES + digests.length, 0),
    );
    const fields = new DataView(list.buffer);
    let at = 0;
    for (const { length, digests } of this.summaries) {
      fields.setBigUint64(at, BigInt(length), true);
      list.set(digests, at + LENGTH_FIELD_BYTES);
      at += LENGTH_FIELD_BYTES + digests.length;
    }
    report({ type: "saved", is_whole: this.isWhole, wheels: [...this.wheels] }, list);
  }
}

/** Reads the pieces of the image that is being restored. */
export class PieceReader {
  /** @param {Uint8Array} layout as JSON */
  constructor(layout) {
    /** @type {PieceLayout[]} */
    this.pieces = JSON.parse(ops.op_from_utf8(layout));
  }

  /** @param {number} number @param {Uint8Array} bytes zeros, as many as the piece has bytes */
  read(number, bytes = new Uint8Array(this.pieces[number].len)) {
    const { lent, kept } = this.pieces[number];
    for (const run of lent) {
      if (!ops.op_read_lent(bytes.subarray(run.at, run.at + run.len), run.offset)) {
        throw new Error("the image is cut short");
      }
    }
    fetchRuns(bytes, kept);
    return bytes;
  }

  /** @param {number} number */
  readJson(number) {
    return JSON.parse(ops.op_from_utf8(this.read(number)));
  }

  /**
   * Replaces WebAssembly's memory with a piece. Any of the memory that lies past the piece becomes zeros.
   * @param {number} number
   * @param {Uint8Array} heap
   */
  replaceMemory(number, heap) {
    const { lent, kept } = this.pieces[number];
    if (!ops.op_map_lent(heap, lent)) throw new Error("the image could not be mapped");
    fetchRuns(heap, kept);
  }
}

/**
 * Requests each run from the server, into its position in `bytes`.
 * @param {Uint8Array} bytes
 * @param {ByteRun[]} runs
 */
function fetchRuns(bytes, runs) {
  for (const { at, offset, len } of runs) {
    for (let done = 0; done < len; done += MAX_BLOB_BYTES) {
      const into = bytes.subarray(at + done, at + Math.min(len, done + MAX_BLOB_BYTES));
      const { code } = requestSync({ kept: { offset: offset + done, len: into.length } }, EMPTY, into);
      if (code) throw new Error(`the image could not be read (${code})`);
    }
  }
}

/** Gives the memory of `bytes` back now, and not at some later collection. @param {Uint8Array} bytes */
export function releaseBuffer(bytes) {
  /** @type {ArrayBuffer} */ (bytes.buffer).transfer(0);
}
