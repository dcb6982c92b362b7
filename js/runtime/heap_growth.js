// Records whether WebAssembly's memory could not grow, so that js/main.js and Python can report a crash as "out of
// memory".
//
// C code that does not check what `malloc` returned crashes later, with an error that does not name the cause.

let hasGrowthFailed = false;

/** Returns whether the memory limit has refused a growth since Python began its current task. */
export function wasRefusedMemory() {
  return hasGrowthFailed;
}

export function clearGrowthFailure() {
  hasGrowthFailed = false;
}

/**
 * Wraps `resize` so that a failure is recorded.
 * @param {(size: number) => boolean} resize Emscripten's `emscripten_resize_heap`
 * @returns {(size: number) => boolean}
 */
export function recordingGrowthFailure(resize) {
  return (size) => {
    const hasGrown = resize(size);
    hasGrowthFailed ||= !hasGrown;
    return hasGrown;
  };
}
