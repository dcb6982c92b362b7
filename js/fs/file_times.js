// Gives files their times in microseconds. Emscripten's file systems keep times in JavaScript's `Date`, which has whole
// milliseconds, so two files that were written one after the other would look alike to `filecmp`, `make`-like tools and
// caches. js/boot.js hands `PreciseDate` to Emscripten.

import { ops } from "../runtime/ops.js";

let lastMicroseconds = 0;

/** Takes the place of `Date` within Emscripten (pyodide-packages/glue.toml). It keeps a millisecond's fraction. */
export class PreciseDate extends Date {
  /** @type {number} */
  #milliseconds;

  /** @param {any[]} parts as `Date` takes them */
  constructor(...parts) {
    super(.../** @type {[number]} */ (parts));
    this.#milliseconds = parts.length === 1 && typeof parts[0] === "number" ? parts[0] : NaN;
  }

  /** No two calls give the same time. */
  static now() {
    const now = Math.floor(ops.op_wall_clock());
    // A clock that was set back is followed.
    lastMicroseconds = now <= lastMicroseconds && lastMicroseconds - now < 1e6 ? lastMicroseconds + 1 : now;
    return lastMicroseconds / 1e3;
  }

  /** Returns the nanoseconds field of `struct timespec` for a time. @param {number} milliseconds */
  static nanosecondsOf(milliseconds) {
    return Math.min(Math.round((milliseconds - Math.floor(milliseconds / 1e3) * 1e3) * 1e3), 999_999) * 1e3;
  }

  getTime() {
    const whole = super.getTime();
    return Math.trunc(this.#milliseconds) === whole ? this.#milliseconds : whole;
  }

  valueOf() {
    return this.getTime();
  }
}
