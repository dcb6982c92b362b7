// A replay log of the actions that add to WebAssembly's table of functions, such as loading a library. An image (an
// interpreter saved as data) holds memory but cannot hold the table. C's function pointers are indices into the table,
// so a restore must fill it again exactly as it was filled, by replaying the same actions in order. Other modules wrap
// such actions in `replayable`, and js/image/libraries.js saves and restores the log.
//
// An "action" entry is followed by a "fact" entry for each value that the action read from memory or from files, which
// a replay cannot read; by a "ran" entry for each run of a library's own code; and then by an "end" entry. Entries hold
// the table's length, so that a replay that drifts fails instead of calling the wrong functions.

/**
 * @typedef {{ kind: "action", table: number, name: string, parameters: unknown[] }
 *   | { kind: "fact", value?: unknown, error?: string }
 *   | { kind: "ran" | "end", table: number, error?: string }} LogEntry
 */

/** @type {LogEntry[]} */
let entries = [];
/** The next entry to replay. It is past the last one except during a restore. */
let position = 0;
/** Which code is running: an action's own, the code that computes a recorded value for an action, or any other. */
let running = /** @type {"action" | "fact" | "other"} */ ("other");
/** @type {Map<string, (...parameters: any[]) => unknown>} */
const actions = new Map();
/** @type {() => import("../types.js").Table} */
let table;

/** @param {() => import("../types.js").Table} getTable */
export function setTableGetter(getTable) {
  table = getTable;
}

const isReplaying = () => position < entries.length;

/** @param {LogEntry} entry */
function record(entry) {
  position = entries.push(entry);
}

/**
 * Runs `work` with {@link running} set, and returns its value or its error.
 * @template T
 * @param {typeof running} kindOfCode
 * @param {() => T} work
 * @returns {{ value?: T, error?: string, thrown?: unknown }}
 */
function runAs(kindOfCode, work) {
  const before = running;
  running = kindOfCode;
  try {
    return { value: work() };
  } catch (thrown) {
    return { error: String(thrown), thrown };
  } finally {
    running = before;
  }
}

/** @template T @param {{ value?: T, error?: string, thrown?: unknown }} outcome */
function unwrap({ value, error, thrown }) {
  if (error !== undefined) throw thrown ?? new Error(error);
  return /** @type {T} */ (value);
}

/**
 * Wraps `action` so that each call is logged under `name`, and a restore makes the call again. The parameters must be
 * JSON.
 * @template {(...parameters: any[]) => unknown} Action
 * @param {string} name
 * @param {Action} action
 * @returns {Action}
 */
export function replayable(name, action) {
  actions.set(name, action);
  return /** @type {Action} */ (
    (...parameters) => {
      record({ kind: "action", table: table().length, name, parameters });
      const outcome = runAs("action", () => action(...parameters));
      record({ kind: "end", table: table().length, error: outcome.error });
      return unwrap(outcome);
    }
  );
}

export function isInAction() {
  return running === "action";
}

/**
 * Returns what `compute` returns. Within an action, the value is logged and must be JSON, and a replay returns the
 * logged value without calling `compute`.
 * @template T
 * @param {() => T} compute
 */
export function recordedValue(compute) {
  if (running !== "action") return compute();
  if (isReplaying()) return unwrap(/** @type {{ value?: T }} */ (takeEntry("fact")));
  const outcome = runAs("fact", compute);
  record({ kind: "fact", value: outcome.value, error: outcome.error });
  return unwrap(outcome);
}

/**
 * Runs a library's own code within an action. A replay skips the code, as the image has what it wrote to memory, but
 * replays any actions that it took.
 * @param {() => void} code
 */
export function runLibraryCode(code) {
  if (isReplaying()) {
    replayActions();
    const entry = takeEntry("ran");
    growTableTo(entry.table);
    return unwrap(entry);
  }
  const outcome = runAs("other", code);
  record({ kind: "ran", table: table().length, error: outcome.error });
  return unwrap(outcome);
}

/**
 * Returns the next entry to replay, which must be of that kind.
 * @param {LogEntry["kind"]} kind
 * @returns {any}
 */
function takeEntry(kind) {
  if (entries[position]?.kind !== kind) throw new Error(`the replay log has no "${kind}" at entry ${position}`);
  return entries[position++];
}

/**
 * Grows the table to a logged length. Between actions the table may have grown by slots that are filled later
 * (js/image/closures.js).
 * @param {number} length
 */
function growTableTo(length) {
  if (table().length > length) throw new Error(`the table of functions has drifted, by entry ${position}`);
  table().grow(length - table().length);
}

function replayActions() {
  while (entries[position]?.kind === "action") {
    const { table: length, name, parameters } = takeEntry("action");
    growTableTo(length);
    const { error } = runAs("action", () => /** @type {Function} */ (actions.get(name))(...parameters));
    const end = entries[position++];
    if (end?.kind !== "end" || end.table !== table().length || (error === undefined) !== (end.error === undefined)) {
      throw new Error(`${name}(${parameters[0]}) went otherwise than when it was logged: ${error ?? "it drifted"}`);
    }
  }
}

export function save() {
  return { entries, table: table().length };
}

/**
 * Replays the saved entries that this process lacks. This process's own log must be the start of the saved one.
 * @param {ReturnType<typeof save>} saved
 */
export function restore(saved) {
  if (JSON.stringify(saved.entries.slice(0, entries.length)) !== JSON.stringify(entries)) {
    throw new Error("this process has loaded other libraries than the image has");
  }
  entries = saved.entries;
  replayActions();
  if (isReplaying()) throw new Error(`the replay log has no action at entry ${position}`);
  growTableTo(saved.table);
}
