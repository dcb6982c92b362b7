// Makes the console's requests to the server that serves this page (src/transport/console/), about the session that the
// page's URL chooses.

import { randomId } from "./dom.js";

/**
 * The fields that choose a session.
 * @typedef {{session?: string, workspace?: string, stream?: string, connection?: string}} SessionAddress
 */

const ADDRESS_FIELDS = ["workspace", "stream", "connection", "session"];

/** No answer came. The request may or may not have arrived. */
export class UnreachableError extends Error {
  message = "The server cannot be reached.";
}

/** The server answered with an error. */
export class RefusedError extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(`Refused: ${reason}.`);
    this.status = status;
  }
}

/** The workspace of this browser, for a URL that chooses no other session. */
export const ownWorkspace = (localStorage.workspace ??= `console-${randomId()}`);

/**
 * Returns the query string that chooses a session. Each session has exactly one, so queries can be compared.
 * @param {SessionAddress} address
 */
export function queryOf(address) {
  const fields = /** @type {Record<string, string | undefined>} */ ({ session: "0", ...address });
  return String(new URLSearchParams(ADDRESS_FIELDS.flatMap((name) => (fields[name] ? [[name, fields[name]]] : []))));
}

const chosen = [...new URLSearchParams(location.search)].filter(
  ([name, value]) => ADDRESS_FIELDS.includes(name) && value,
);
/** The session that this page works in. @type {SessionAddress} */
export const currentSession = chosen.length ? Object.fromEntries(chosen) : { workspace: ownWorkspace };

/** Returns the URL for downloading or uploading a file. @param {string} path As Python sees it. */
export const fileUrl = (path) =>
  `/files${path.split("/").map(encodeURIComponent).join("/")}?${queryOf(currentSession)}`;

/**
 * Fetches `url`, and returns the reply's JSON if it has any.
 * @param {string} url @param {RequestInit} [options] @returns {Promise<any>}
 */
export async function request(url, options) {
  let response, text;
  try {
    response = await fetch(url, options);
    text = await response.text();
  } catch {
    throw new UnreachableError();
  }
  const body = response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : undefined;
  if (response.ok) return body;
  // A proxy answers so for a server that is gone.
  if (!body?.error && response.status >= 502) throw new UnreachableError();
  throw new RefusedError(response.status, body?.error?.message ?? `HTTP status ${response.status}`);
}

/**
 * Calls a route under /console for the page's session.
 * @param {string} method @param {string} route
 * @param {{query?: Record<string, string>, body?: object, seconds?: number}} [options]
 */
export function callConsole(method, route, { query = {}, body, seconds = 60 } = {}) {
  const url = `/console/${route}?${queryOf(currentSession)}&${new URLSearchParams(query)}`;
  return request(url, { method, body: JSON.stringify(body), signal: AbortSignal.timeout(seconds * 1000) });
}
