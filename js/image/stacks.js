// Cleans up, for interpreter.js, after the threads that were waiting when an image (an interpreter as data) was saved.
// Their stacks were V8's, and no image holds those.

/** Offsets in CPython's `_Py_DebugOffsets`, which is at the start of `_PyRuntime`, in its 64-bit words. */
const [CURRENT_FRAME, PREVIOUS_FRAME] = [26, 32];

/**
 * Leaves each of Python's thread states without frames, so that nothing follows them into a stack that is gone.
 * The states and their frames are not freed: tracebacks may point at those, and asyncio lists its tasks in them.
 * @param {import("../types.js").Module} module
 */
export function abandonStacks(module) {
  const words = module.HEAPU32;
  const [current, previous] = [CURRENT_FRAME, PREVIOUS_FRAME].map(
    (offset) => words[(module.__PyRuntime >>> 2) + 2 * offset],
  );
  const [low, high] = [module._emscripten_stack_get_end(), module._emscripten_stack_get_base()];
  const first = module._PyInterpreterState_ThreadHead(module._PyInterpreterState_Main());
  for (let state = first; state; state = module._PyThreadState_Next(state)) {
    // Frames are on the heap, but for those by which C called Python.
    let link = (state + current) >>> 2;
    while (words[link] && (words[link] < low || words[link] >= high)) link = (words[link] + previous) >>> 2;
    words[link] = words[(state + current) >>> 2] = 0;
  }
}
