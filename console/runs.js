// Sends cells to the server and polls for their progress, for cell.js. A run is one execution of a cell. The server
// keeps each run by its id, so a run is never sent twice.

import { errorMessage } from "./dom.js";
import { callConsole, RefusedError, UnreachableError } from "./server.js";

/**
 * A picture's `text` is its bytes in base64, and a file's is its path.
 * @typedef {{kind: "stdout" | "stderr" | "value" | "traceback" | "failure" | "note" | "file" | "picture", text: string,
 *   type?: string}} Output
 * @typedef {{outputs: Output[], status?: string, raised?: [string, string] | null}} Progress A run has a status until
 *   it ends.
 */

const RETRY_MS = 1000;
const UNKNOWN_RUN_MESSAGE =
  "The server has no record of this run: the request did not arrive, or the server has restarted or forgotten it " +
  "since. Look at the variables before you run it again.";

/** The last request that starts a run. These requests go one by one, so that cells run in the order asked. */
let lastStart = Promise.resolve();
/**
 * The last polling of a run. Runs are polled one by one, so that a tab takes one connection however many cells wait.
 */
let lastFollow = Promise.resolve();

/** @param {Output[]} outputs @param {string} text @returns {Progress} */
const withFailure = (outputs, text) => ({ outputs: [...outputs, { kind: "failure", text }] });

/**
 * Starts a run and follows it to its end.
 * @param {string} id
 * @param {string} code
 * @param {number} timeout In seconds.
 * @param {(progress: Progress) => Promise<void>} onProgress
 */
export async function start(id, code, timeout, onProgress) {
  const sent = lastStart.then(() => callConsole("PUT", `runs/${id}`, { body: { code, timeout } }));
  lastStart = sent.catch(() => {});
  try {
    await sent;
  } catch (error) {
    if (!(error instanceof UnreachableError)) return onProgress(withFailure([], `Not run. ${errorMessage(error)}`));
  }
  return follow(id, onProgress);
}

/**
 * Passes a run's progress to `onProgress` until the run ends.
 * @param {string} id
 * @param {(progress: Progress) => Promise<void>} onProgress
 */
export function follow(id, onProgress) {
  const followed = lastFollow.then(() => followToEnd(id, onProgress));
  lastFollow = followed.catch(() => {});
  return followed;
}

/** @param {string} id */
export const stop = (id) => lastStart.then(() => callConsole("POST", `runs/${id}/stop`));

/** @param {string} id @param {(progress: Progress) => Promise<void>} onProgress */
async function followToEnd(id, onProgress) {
  /** @type {Output[]} */
  const pictures = [];
  /** @type {Progress} */
  let progress = { outputs: [], status: "" };
  while (progress.status !== undefined) {
    try {
      const latest = await callConsole("GET", `runs/${id}`, { seconds: 15 });
      for (const [index, { kind, number }] of latest.outputs.entries()) {
        if (kind === "picture") {
          latest.outputs[index] = pictures[number] ??= await callConsole("GET", `runs/${id}/pictures/${number}`);
        }
      }
      progress = latest;
    } catch (error) {
      if (error instanceof RefusedError && error.status === 404) {
        return onProgress(withFailure(progress.outputs, UNKNOWN_RUN_MESSAGE));
      }
      progress = {
        outputs: progress.outputs,
        status: `${errorMessage(error)} The result will come when it can be had.`,
      };
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    await onProgress(progress);
  }
}
