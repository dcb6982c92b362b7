// An image's bytes, on their way to and from the server (src/wire/image.rs).

import { ops } from "../runtime/ops.js";
import { call, CHUNK as LONGEST_REQUEST, EMPTY, report } from "../runtime/wire.js";

const CHUNK = 1 << 16;
const DIGEST_LENGTH = 16;

/** @typedef {{ at: number, offset: number, len: number }} Run */
/** @typedef {{ len: number, lent: Run[], kept: Run[] }} PieceLayout */
/** @typedef {{ length: number, digests: Uint8Array }} Summary */

/** @param {Uint8Array} digests */
function keysOf(digests) {
  const text = digests.toHex();
  const width = 2 * DIGEST_LENGTH;
  return Array.from({ length: text.length / width }, (_, index) => text.slice(index * width, (index + 1) * width));
}

/** Sends the pieces of one image. Each `add` returns the number by which a {@link PieceReader} finds the piece. */
export class PieceWriter {
  /** @param {Uint8Array} digests of the chunks that the server has */
  constructor(digests) {
    this.sent = new Set(keysOf(digests));
    /** @type {Summary[]} */
    this.summaries = [];
    /** False once something has been met that will not come back. */
    this.isWhole = true;
    /** The wheels that hold the content of its files. @type {Set<string>} */
    this.wheels = new Set();
  }

  /** @param {Uint8Array} bytes */
  add(bytes) {
    const [digests, piece] = [ops.op_chunk_digests(bytes), this.summaries.length];
    keysOf(digests).forEach((key, index) => {
      if (!this.sent.has(key)) report({ type: "chunk", piece, index }, bytes.subarray(index * CHUNK, (index + 1) * CHUNK));
      this.sent.add(key);
    });
    return this.summaries.push({ length: bytes.length, digests }) - 1;
  }

  /** @param {unknown} value */
  addJson(value) {
    return this.add(ops.op_to_utf8(JSON.stringify(value)));
  }

  /**
   * For bytes that never change, which need then be read only if the server lacks them.
   * @param {{ summary?: Summary }} owner keeps what is known of them @param {() => Uint8Array} read
   */
  addConstant(owner, read) {
    const { summary } = owner;
    if (summary && keysOf(summary.digests).every((key) => this.sent.has(key))) return this.summaries.push(summary) - 1;
    const bytes = read();
    const number = this.add(bytes);
    free(bytes);
    owner.summary = this.summaries[number];
    return number;
  }

  finish() {
    const LENGTH_FIELD = 8;
    const list = new Uint8Array(this.summaries.reduce((sum, { digests }) => sum + LENGTH_FIELD + digests.length, 0));
    const fields = new DataView(list.buffer);
    let at = 0;
    for (const { length, digests } of this.summaries) {
      fields.setBigUint64(at, BigInt(length), true);
      list.set(digests, at + LENGTH_FIELD);
      at += LENGTH_FIELD + digests.length;
    }
    report({ type: "saved", is_whole: this.isWhole, wheels: [...this.wheels] }, list);
  }
}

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
      if (!ops.op_read_lent(bytes.subarray(run.at, run.at + run.len), run.offset)) throw new Error("the image is cut short");
    }
    fetchRuns(bytes, kept);
    return bytes;
  }

  /** @param {number} number */
  readJson(number) {
    return JSON.parse(ops.op_from_utf8(this.read(number)));
  }

  /** Any of the memory that lies past the piece becomes zeros. @param {number} number @param {Uint8Array} heap */
  replaceMemory(number, heap) {
    const { lent, kept } = this.pieces[number];
    if (!ops.op_map_lent(heap, lent)) throw new Error("the image could not be mapped");
    fetchRuns(heap, kept);
  }
}

/** @param {Uint8Array} bytes @param {Run[]} runs */
function fetchRuns(bytes, runs) {
  for (const { at, offset, len } of runs) {
    for (let done = 0; done < len; done += LONGEST_REQUEST) {
      const into = bytes.subarray(at + done, at + Math.min(len, done + LONGEST_REQUEST));
      const { code } = call({ kept: { offset: offset + done, len: into.length } }, EMPTY, into);
      if (code) throw new Error(`the image could not be read (${code})`);
    }
  }
}

/** Gives the memory of `bytes` back now, and not at some later collection. @param {Uint8Array} bytes */
export function free(bytes) {
  /** @type {ArrayBuffer} */ (bytes.buffer).transfer(0);
}
