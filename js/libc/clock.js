// Replaces the C library's clocks (js/boot.js installs them). Emscripten's own count whole milliseconds, and give the
// wall-clock time when asked for processor time.

import { threadCpuTime } from "../runtime/fibers.js";
import { ops } from "../runtime/ops.js";

const EINVAL = 28;

/**
 * The host's clocks, by WASI's number for each: wall, monotonic, the process's processor time and the thread's. Each
 * gives microseconds.
 */
const HOST_CLOCKS = [ops.op_wall_clock, () => ops.op_now() * 1e3, ops.op_processor_clock, threadCpuTime];
const [WALL, MONOTONIC] = [0, 1];
/**
 * What is added to each clock, so that none goes back when a saved interpreter is restored in another process or on
 * another machine.
 */
let offsets = HOST_CLOCKS.map(() => 0);
const CLOCKS = HOST_CLOCKS.map((read, clock) => () => read() + offsets[clock]);

export function monotonicMs() {
  return CLOCKS[MONOTONIC]() / 1e3;
}

export function save() {
  return CLOCKS.map((read) => read());
}

/** @param {ReturnType<typeof save>} saved */
export function restore(saved) {
  offsets = HOST_CLOCKS.map((read, clock) => (clock === WALL ? 0 : Math.max(0, saved[clock] - read())));
}

/** @param {() => import("../types.js").Module} module */
export function clockImports(module) {
  /**
   * Writes a time to `pointer`, in nanoseconds.
   * @param {number} pointer
   * @param {number} microseconds
   */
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
