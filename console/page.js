// The console's start: signing in, watching the server, and the buttons at the top.

import { setUpConfigs } from "./configs.js";
import { ask, complain, explain, field, notify, part } from "./dom.js";
import { setUpFiles } from "./files.js";
import { exportNotebook } from "./ipynb.js";
import { Keeper } from "./keeping.js";
import { Notebook } from "./notebook.js";
import { listSessions, look, nameOf } from "./panes.js";
import { Refused, Unreachable, call, ownWorkspace, place, queryOf, request } from "./server.js";

/**
 * The times are in seconds.
 * @typedef {{owner: string, needsToken: boolean, saves: boolean, timeout: number, maxTimeout: number, mounts: string[]}} About
 */

const HEARTBEAT_MS = 2000;
const STATE_IS_GONE =
  "This session's variables and working folder are gone: the server restarted, or the session ended. " +
  "The cells are still here, and Run all runs them again.";

/** Set once the server has let the page in. @type {{notebook: Notebook, owner: string} | undefined} */
let desk;

async function refresh() {
  try {
    const exists = await look();
    const hasRun = desk?.notebook.cells.some((cell) => cell.result && !cell.isRunning);
    if (!exists && hasRun) notify(STATE_IS_GONE, true);
    await Promise.all([listSessions(), part("client").children.length || setUpConfigs()]);
  } catch (error) {
    // The status says that.
    if (!(error instanceof Unreachable)) complain(error);
  }
}

/** @param {Notebook} notebook */
async function interrupt(notebook) {
  if (notebook.isRunning) return notebook.interrupt();
  return notify((await call("POST", "interrupt")) ? "Interrupted another client's call." : "Nothing is running.");
}

async function reset() {
  const question = `Reset "${nameOf(place)}"? Its variables, imports and working folder are deleted. The cells stay.`;
  if (!(await ask(question, "Reset"))) return;
  await call("POST", "reset");
  notify("The session was reset.");
  await refresh();
}

/** @param {About} about */
async function openDesk(about) {
  const notebook = new Notebook(new Keeper(`cells of ${about.owner} in ${queryOf(place)}`), refresh);
  desk = { notebook, owner: about.owner };
  const sharing = place.workspace === ownWorkspace ? "" : " What you run here changes it for its own client too.";
  const lasting = about.saves ? "" : " The server saves no sessions.";
  part("place").textContent = `Session: ${nameOf(place)}.${sharing}${lasting}`;
  part("logout").hidden = !about.needsToken;

  const limit = field("timeout");
  limit.value = String(Math.min(Number(localStorage.timeout) || about.timeout, about.maxTimeout));
  limit.oninput = () => limit.checkValidity() && (localStorage.timeout = limit.value);
  part("run-all").onclick = () => notebook.runAll();
  part("interrupt").onclick = () => interrupt(notebook).catch(complain);
  part("reset").onclick = () => reset().catch(complain);
  part("export").onclick = () => exportNotebook(notebook.cells);
  part("refresh").onclick = refresh;
  // Esc is easily pressed, so it stops only this page's own cells.
  addEventListener("keydown", (event) => event.key === "Escape" && notebook.interrupt().catch(complain), true);
  setUpFiles(about.mounts, refresh);
  await notebook.load();
}

/** @param {"login" | "desk"} view */
function show(view) {
  const isNew = part(view).hidden;
  part("login").hidden = view !== "login";
  part("desk").hidden = part("toolbar").hidden = view !== "desk";
  if (isNew && view === "login") part("token").focus();
}

/** Asks whether the server is there, and brings the page in line with the answer. */
async function check() {
  /** @type {About | undefined} */
  let about;
  let status = "Connected";
  try {
    about = await call("GET", "about", { seconds: 5 });
  } catch (error) {
    const isStranger = error instanceof Refused && error.status === 401;
    status = isStranger ? "Not signed in" : error instanceof Unreachable ? "Disconnected" : explain(error);
    if (isStranger) show("login");
  }
  const isChange = part("status").textContent !== status;
  if (isChange) Object.assign(part("status"), { textContent: status, className: about ? "" : "error" });
  if (desk) desk.notebook.isConnected = Boolean(about);
  if (!about || (!isChange && about.owner === desk?.owner)) return;
  // Another token's owner has other cells.
  if (desk && desk.owner !== about.owner) return location.reload();
  show("desk");
  field("timeout").max = String(about.maxTimeout);
  field("timeout").title = `At most ${about.maxTimeout} s (--max-timeout)`;
  if (!desk) await openDesk(about);
  refresh();
}

part("login").onsubmit = async (event) => {
  event.preventDefault();
  const token = field("token").value.trim();
  field("token").value = "";
  try {
    if (!/^[!-~]+$/.test(token)) throw new Error("A token is ASCII without spaces.");
    await request("/login", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
    part("refusal").textContent = "";
    await check();
  } catch (error) {
    part("refusal").textContent = explain(error);
  }
};
part("logout").onclick = () => request("/logout", { method: "POST" }).then(() => location.reload(), complain);

async function watch() {
  await check().catch(complain);
  setTimeout(watch, HEARTBEAT_MS);
}

watch();
