// Defines the globals that Pyodide expects of a JavaScript shell. js/boot.js imports this file before Pyodide. Never
// pose as Node: Emscripten's JavaScript would then spawn processes.

import { monotonicMs } from "./libc/clock.js";
import { GenerationalRegistry } from "./image/proxies.js";
import { ops } from "./runtime/ops.js";
import * as tasks from "./runtime/tasks.js";

class TextEncoder {
  encode(text = "") {
    return ops.op_to_utf8(String(text));
  }

  /** @param {string} text @param {Uint8Array} into */
  encodeInto(text, into) {
    const bytes = this.encode(text);
    let written = Math.min(bytes.length, into.length);
    while (written < bytes.length && (bytes[written] & 0xc0) === 0x80) written--;
    into.set(bytes.subarray(0, written));
    return { written, read: ops.op_from_utf8(bytes.subarray(0, written)).length };
  }
}

/** Decodes UTF-8 only. Pyodide also asks for "latin1", but gives it nothing but ASCII. */
class TextDecoder {
  constructor(label = "utf-8", { fatal = false } = {}) {
    this.label = label;
    this.fatal = fatal;
  }

  /** @param {ArrayBuffer | ArrayBufferView} source */
  decode(source = new ArrayBuffer(0)) {
    if (!/^(utf-?8|latin1)$/i.test(this.label)) throw new RangeError(`unsupported encoding: ${this.label}`);
    const bytes = ArrayBuffer.isView(source)
      ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
      : new Uint8Array(source);
    const text = ops.op_from_utf8(bytes);
    if (this.fatal && text.includes("\ufffd") && ops.op_to_utf8(text).join() !== bytes.join()) {
      throw new TypeError("invalid UTF-8");
    }
    return text;
  }
}

/** @type {(line: string) => void} */
let logLine = ops.op_log;

/** Sends the lines of `console` to `sink` instead of the server's log. @param {(line: string) => void} sink */
export function redirectConsole(sink) {
  logLine = sink;
}

/** @param {unknown[]} values */
const log = (...values) => logLine(values.join(" "));

/**
 * Emscripten's shell mode gets random bytes from `head -cN /dev/urandom | base64`.
 * @param {string} _
 * @param {string[]} args
 */
function system(_, args) {
  const bytes = new Uint8Array(Number(/^head -c(\d+) /.exec(args[1])?.[1] ?? 0));
  ops.op_random(bytes);
  return bytes.toBase64();
}

Object.assign(globalThis, {
  TextEncoder,
  TextDecoder,
  FinalizationRegistry: GenerationalRegistry,
  console: { log, info: log, warn: log, error: log, debug: log },
  performance: { now: monotonicMs },
  os: { system },
  clearTimeout: tasks.cancel,
  /** @param {(...args: unknown[]) => void} callback @param {number} delay @param {unknown[]} args */
  setTimeout: (callback, delay = 0, ...args) => tasks.schedule(() => callback(...args), Math.max(0, delay) || 0),
  /** @param {string} text */
  atob: (text) => Array.from(Uint8Array.fromBase64(text), (byte) => String.fromCharCode(byte)).join(""),
  /** @param {string} text */
  btoa: (text) => Uint8Array.from(text, (character) => character.charCodeAt(0)).toBase64(),
  // Pyodide recognises a shell by `read` and `load`, and calls neither when it is given its lock file and module.
  read() {},
  load() {},
});
