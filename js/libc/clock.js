// The C library's clocks. Emscripten's own count whole milliseconds, and give the wall's time for the processor's.

import { threadTime } from "../runtime/fibers.js";
import { ops } from "../runtime/ops.js";

const EINVAL = 28;

/** By WASI's number for it: the wall, monotonic, the process's and the thread's. Each gives microseconds. */
const HOST_CLOCKS = [ops.op_wall_clock, () => ops.op_now() * 1e3, ops.op_processor_clock, threadTime];
const [WALL, MONOTONIC] = [0, 1];
/** What is added to each, so that none goes back when an image comes from another process or machine. */
let leads = HOST_CLOCKS.map(() => 0);
const CLOCKS = HOST_CLOCKS.map((read, clock) => () => read() + leads[clock]);

/** In milliseconds. */
export function monotonic() {
  return CLOCKS[MONOTONIC]() / 1e3;
}

export function save() {
  return CLOCKS.map((read) => read());
}

/** @param {ReturnType<typeof save>} saved */
export function restore(saved) {
  leads = HOST_CLOCKS.map((read, clock) => (clock === WALL ? 0 : Math.max(0, saved[clock] - read())));
}

/** @param {() => import("../types.js").Module} module */
export function clockImports(module) {
  /** @param {number} pointer @param {number} microseconds */
  function store(pointer, microseconds) {
    // A double cannot hold today's time in nanoseconds.
    const whole = Math.floor(microseconds);
    module().HEAP64[pointer >>> 3] = BigInt(whole) * 1000n + BigInt(Math.floor((microseconds - whole) * 1000));
    return 0;
  }
  return {
    /** @param {number} clock @param {bigint} _precision @param {number} pointer */
    clock_time_get: (clock, _precision, pointer) => (CLOCKS[clock] ? store(pointer, CLOCKS[clock]()) : EINVAL),
    /** @param {number} clock @param {number} pointer */
    clock_res_get: (clock, pointer) => (CLOCKS[clock] ? store(pointer, 1) : EINVAL),
    emscripten_date_now: () => ops.op_wall_clock() / 1e3,
  };
}
