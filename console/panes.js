// Fills the panes of variables, files and sessions.

import { element, fillList, link } from "./dom.js";
import { folder, showFiles } from "./files.js";
import { call, ownWorkspace, place, queryOf } from "./server.js";

/** @import {Place} from "./server.js" */

/** @param {string} text */
const quiet = (text) => element("span", "quiet", text);

/** @param {Place} place */
export function nameOf({ session = "0", workspace, stream, connection }) {
  const client = stream ?? connection;
  const browser = workspace === ownWorkspace ? "This browser" : workspace?.replace(/^console-[\da-f]{20}([\da-f]{4})$/, "Browser $1");
  const group = browser ?? (client && `Client ${client.slice(-4)}`);
  return [group, session === "0" && group ? "" : session].filter(Boolean).join(" / ");
}

/** Shows the variables and files. Says whether the session exists. */
export async function look() {
  const asked = folder;
  const { exists, variables, files } = await call("GET", "look", { query: { folder: asked } });
  const row = (/** @type {string} */ line) => {
    const [, name, description] = line.match(/^([^\s[]+): (.*)/) ?? [];
    return name ? [element("b", "", name), element("span", "", description)] : [quiet(line)];
  };
  if (typeof variables === "string") fillList("variables", [[quiet(`Not shown: ${variables}.`)]]);
  else fillList("variables", variables.length ? variables.map(row) : [[quiet("No variables.")]]);
  if (asked === folder) showFiles(files);
  return /** @type {boolean} */ (exists);
}

export async function listSessions() {
  /** @type {{sessions: {place: Place, activity: string}[], trouble?: string}} */
  const { sessions, trouble } = await call("GET", "sessions");
  const own = queryOf({ workspace: ownWorkspace });
  const mine = sessions.find((entry) => queryOf(entry.place) === own) ?? { place: { workspace: ownWorkspace }, activity: "not started" };
  const rows = [mine, ...sessions.filter((entry) => entry !== mine)].map((entry) => {
    const query = queryOf(entry.place);
    const name = link(nameOf(entry.place), query === own ? "/" : `/?${query}`);
    if (query === queryOf(place)) name.ariaCurrent = "page";
    return [name, quiet(entry.activity)];
  });
  fillList("sessions", trouble ? [...rows, [quiet(trouble)]] : rows);
}
