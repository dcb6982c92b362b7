// Remembers whether WebAssembly's memory could not grow.
//
// C code that does not check what `malloc` returned crashes later, with an error that does not name the cause.

let wasRefused = false;

/** Whether the memory limit has refused a growth during the current task. */
export function wasRefusedMemory() {
  return wasRefused;
}

export function forgetRefusals() {
  wasRefused = false;
}

/** @param {(size: number) => boolean} resize Emscripten's `emscripten_resize_heap` @returns {(size: number) => boolean} */
export function notingRefusals(resize) {
  return (size) => {
    const hasGrown = resize(size);
    wasRefused ||= !hasGrown;
    return hasGrown;
  };
}
