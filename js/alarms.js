// The timers of `signal.alarm` and `setitimer`. Emscripten runs them; this remembers them, for an image.

import { monotonic } from "./clock.js";

/** By timer, the monotonic time at which it is or was due, in milliseconds. @type {Map<number, number>} */
const deadlines = new Map();
/** @type {(timer: number, delay: number) => number} */
let setTimer;

/** @param {Record<string, any>} emscriptens the stock imports */
export function alarmImports({ _setitimer_js }) {
  setTimer = (timer, delay) => {
    if (delay) deadlines.set(timer, monotonic() + delay);
    else deadlines.delete(timer);
    return _setitimer_js(timer, delay);
  };
  return { _setitimer_js: setTimer };
}

/** Each timer that is running, and the milliseconds that it has left. */
export function save() {
  return [...deadlines].map(([timer, deadline]) => [timer, deadline - monotonic()]).filter(([, left]) => left > 0);
}

/** @param {ReturnType<typeof save>} saved */
export function restore(saved) {
  for (const [timer, left] of saved) setTimer(timer, left);
}
