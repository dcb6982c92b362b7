// Requests to the server that serves this page, about the session that the page's address chooses.

import { randomId } from "./dom.js";

/**
 * The fields that choose a session.
 * @typedef {{session?: string, workspace?: string, stream?: string, connection?: string}} Place
 */

const PLACE_FIELDS = ["workspace", "stream", "connection", "session"];

/** The request may or may not have arrived. */
export class Unreachable extends Error {
  message = "The server cannot be reached.";
}

export class Refused extends Error {
  /** @param {number} status @param {string} reason */
  constructor(status, reason) {
    super(`Refused: ${reason}.`);
    this.status = status;
  }
}

/** The workspace of this browser, for an address that chooses no other session. */
export const ownWorkspace = (localStorage.workspace ??= `console-${randomId()}`);

/** One session has one query. @param {Place} place */
export function queryOf(place) {
  const fields = /** @type {Record<string, string | undefined>} */ ({ session: "0", ...place });
  return String(new URLSearchParams(PLACE_FIELDS.flatMap((name) => (fields[name] ? [[name, fields[name]]] : []))));
}

const chosen = [...new URLSearchParams(location.search)].filter(([name, value]) => PLACE_FIELDS.includes(name) && value);
/** @type {Place} */
export const place = chosen.length ? Object.fromEntries(chosen) : { workspace: ownWorkspace };

/** @param {string} path As Python sees it. */
export const fileUrl = (path) => `/files${path.split("/").map(encodeURIComponent).join("/")}?${queryOf(place)}`;

/**
 * Returns the reply's JSON, if it has any.
 * @param {string} url @param {RequestInit} [options] @returns {Promise<any>}
 */
export async function request(url, options) {
  let response, text;
  try {
    response = await fetch(url, options);
    text = await response.text();
  } catch {
    throw new Unreachable();
  }
  const body = response.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : undefined;
  if (response.ok) return body;
  // A proxy answers so for a server that is gone.
  if (!body?.error && response.status >= 502) throw new Unreachable();
  throw new Refused(response.status, body?.error?.message ?? `HTTP status ${response.status}`);
}

/**
 * Calls a route under /console for the page's session.
 * @param {string} method @param {string} route
 * @param {{query?: Record<string, string>, body?: object, seconds?: number}} [options]
 */
export function call(method, route, { query = {}, body, seconds = 60 } = {}) {
  const url = `/console/${route}?${queryOf(place)}&${new URLSearchParams(query)}`;
  return request(url, { method, body: JSON.stringify(body), signal: AbortSignal.timeout(seconds * 1000) });
}
