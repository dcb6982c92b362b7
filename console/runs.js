// Sends cells to the server and follows them. The server keeps each run, so one is never sent twice.

import { explain } from "./dom.js";
import { Refused, Unreachable, call } from "./server.js";

/**
 * A picture's `text` is its bytes in base64, and a file's is its path.
 * @typedef {{kind: "stdout" | "stderr" | "value" | "traceback" | "failure" | "note" | "file" | "picture", text: string,
 *   type?: string}} Output
 * @typedef {{outputs: Output[], status?: string, raised?: [string, string] | null}} Progress It has a status until it ends.
 */

const RETRY_MS = 1000;
const NO_RECORD =
  "The server has no record of this run: the request did not arrive, or the server has restarted or forgotten it " +
  "since. Look at the variables before you run it again.";

/** The last request that starts a run. They go one by one, so that cells run in the order asked. */
let sending = Promise.resolve();
/** The same for following them, so that a tab takes one connection however many cells wait. */
let following = Promise.resolve();

/** @param {Output[]} outputs @param {string} text @returns {Progress} */
const failed = (outputs, text) => ({ outputs: [...outputs, { kind: "failure", text }] });

/**
 * @param {string} id @param {string} code @param {number} timeout In seconds.
 * @param {(progress: Progress) => Promise<void>} report
 */
export async function start(id, code, timeout, report) {
  const sent = sending.then(() => call("PUT", `runs/${id}`, { body: { code, timeout } }));
  sending = sent.catch(() => {});
  try {
    await sent;
  } catch (error) {
    if (!(error instanceof Unreachable)) return report(failed([], `Not run. ${explain(error)}`));
  }
  return follow(id, report);
}

/** @param {string} id @param {(progress: Progress) => Promise<void>} report */
export function follow(id, report) {
  const followed = following.then(() => followToEnd(id, report));
  following = followed.catch(() => {});
  return followed;
}

/** @param {string} id */
export const stop = (id) => sending.then(() => call("POST", `runs/${id}/stop`));

/** @param {string} id @param {(progress: Progress) => Promise<void>} report */
async function followToEnd(id, report) {
  /** @type {Output[]} */
  const pictures = [];
  /** @type {Progress} */
  let progress = { outputs: [], status: "" };
  while (progress.status !== undefined) {
    try {
      const news = await call("GET", `runs/${id}`, { seconds: 15 });
      for (const [index, { kind, number }] of news.outputs.entries()) {
        if (kind === "picture") news.outputs[index] = pictures[number] ??= await call("GET", `runs/${id}/pictures/${number}`);
      }
      progress = news;
    } catch (error) {
      if (error instanceof Refused && error.status === 404) return report(failed(progress.outputs, NO_RECORD));
      progress = { outputs: progress.outputs, status: `${explain(error)} The result will come when it can be had.` };
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    await report(progress);
  }
}
