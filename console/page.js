// The entry point of the web console, a notebook in the browser: signing in, polling the server, and the toolbar's
// buttons.

import { setUpConfigs } from "./configs.js";
import { askToConfirm, byId, errorMessage, inputById, notify, notifyError } from "./dom.js";
import { setUpFiles } from "./files.js";
import { exportNotebook } from "./ipynb.js";
import { CellStorage } from "./keeping.js";
import { Notebook } from "./notebook.js";
import { listSessions, sessionName, showVariablesAndFiles } from "./panes.js";
import {
  callConsole, currentSession, ownWorkspace, queryOf, RefusedError, request, UnreachableError,
} from "./server.js";

/**
 * The answer of /console/about. The timeouts are in seconds.
 * @typedef {{owner: string, needsToken: boolean, saves: boolean, timeout: number, maxTimeout: number,
 *   mounts: string[]}} ServerInfo
 */

const POLL_INTERVAL_MS = 2000;
const STATE_LOST_NOTICE =
  "This session's variables and working folder are gone: the server restarted, or the session ended. " +
  "The cells are still here, and Run all runs them again.";

/** Set once the server has let the page in. @type {{notebook: Notebook, owner: string} | undefined} */
let signedIn;

/** Reloads the panes, and warns if the session has lost the state of cells that ran. */
async function refresh() {
  try {
    const exists = await showVariablesAndFiles();
    const hasRun = signedIn?.notebook.cells.some((cell) => cell.result && !cell.isRunning);
    if (!exists && hasRun) notify(STATE_LOST_NOTICE, true);
    await Promise.all([listSessions(), byId("client").children.length || setUpConfigs()]);
  } catch (error) {
    // The status line already shows that the server is unreachable.
    if (!(error instanceof UnreachableError)) notifyError(error);
  }
}

/** @param {Notebook} notebook */
async function interrupt(notebook) {
  if (notebook.isRunning) return notebook.interrupt();
  return notify(
    (await callConsole("POST", "interrupt")) ? "Interrupted another client's call." : "Nothing is running.",
  );
}

async function reset() {
  const question =
    `Reset "${sessionName(currentSession)}"? ` +
    "Its variables, imports and working folder are deleted. The cells stay.";
  if (!(await askToConfirm(question, "Reset"))) return;
  await callConsole("POST", "reset");
  notify("The session was reset.");
  await refresh();
}

/** Loads the notebook and connects the toolbar, once the user is signed in. @param {ServerInfo} info */
async function openNotebook(info) {
  const notebook = new Notebook(new CellStorage(`cells of ${info.owner} in ${queryOf(currentSession)}`), refresh);
  signedIn = { notebook, owner: info.owner };
  const sharingNote =
    currentSession.workspace === ownWorkspace ? "" : " What you run here changes it for its own client too.";
  const savingNote = info.saves ? "" : " The server saves no sessions.";
  byId("place").textContent = `Session: ${sessionName(currentSession)}.${sharingNote}${savingNote}`;
  byId("logout").hidden = !info.needsToken;

  const timeoutInput = inputById("timeout");
  timeoutInput.value = String(Math.min(Number(localStorage.timeout) || info.timeout, info.maxTimeout));
  timeoutInput.oninput = () => timeoutInput.checkValidity() && (localStorage.timeout = timeoutInput.value);
  byId("run-all").onclick = () => notebook.runAll();
  byId("interrupt").onclick = () => interrupt(notebook).catch(notifyError);
  byId("reset").onclick = () => reset().catch(notifyError);
  byId("export").onclick = () => exportNotebook(notebook.cells);
  byId("refresh").onclick = refresh;
  // Esc is easily pressed, so it stops only this page's own cells.
  addEventListener("keydown", (event) => event.key === "Escape" && notebook.interrupt().catch(notifyError), true);
  setUpFiles(info.mounts, refresh);
  await notebook.load();
}

/** Shows the sign-in form or the notebook, whose element has the id "desk". @param {"login" | "desk"} view */
function showView(view) {
  const isNew = byId(view).hidden;
  byId("login").hidden = view !== "login";
  byId("desk").hidden = byId("toolbar").hidden = view !== "desk";
  if (isNew && view === "login") byId("token").focus();
}

/** Asks whether the server is there, and brings the page in line with the answer. */
async function checkServer() {
  /** @type {ServerInfo | undefined} */
  let info;
  let status = "Connected";
  try {
    info = await callConsole("GET", "about", { seconds: 5 });
  } catch (error) {
    const isUnauthorised = error instanceof RefusedError && error.status === 401;
    status = isUnauthorised
      ? "Not signed in"
      : error instanceof UnreachableError
        ? "Disconnected"
        : errorMessage(error);
    if (isUnauthorised) showView("login");
  }
  const isChange = byId("status").textContent !== status;
  if (isChange) Object.assign(byId("status"), { textContent: status, className: info ? "" : "error" });
  if (signedIn) signedIn.notebook.isConnected = Boolean(info);
  if (!info || (!isChange && info.owner === signedIn?.owner)) return;
  // Another token's owner has other cells.
  if (signedIn && signedIn.owner !== info.owner) return location.reload();
  showView("desk");
  inputById("timeout").max = String(info.maxTimeout);
  inputById("timeout").title = `At most ${info.maxTimeout} s (--max-timeout)`;
  if (!signedIn) await openNotebook(info);
  refresh();
}

byId("login").onsubmit = async (event) => {
  event.preventDefault();
  const token = inputById("token").value.trim();
  inputById("token").value = "";
  try {
    if (!/^[!-~]+$/.test(token)) throw new Error("A token is ASCII without spaces.");
    await request("/login", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
    byId("refusal").textContent = "";
    await checkServer();
  } catch (error) {
    byId("refusal").textContent = errorMessage(error);
  }
};
byId("logout").onclick = () => request("/logout", { method: "POST" }).then(() => location.reload(), notifyError);

async function pollServer() {
  await checkServer().catch(notifyError);
  setTimeout(pollServer, POLL_INTERVAL_MS);
}

pollServer();
