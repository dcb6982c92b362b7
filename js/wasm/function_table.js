// What has been added to WebAssembly's table of functions, in order. Memory holds places in that table, so a restore
// must fill it again exactly as it was filled, by taking the same actions.
//
// An action's entry is followed by what it learnt from memory or from files, which a replay cannot ask, and then by its
// end. Entries hold the table's length, so that a replay that drifts fails instead of calling the wrong functions.

/**
 * @typedef {{ kind: "action", table: number, name: string, parameters: unknown[] }
 *   | { kind: "fact", value?: unknown, error?: string }
 *   | { kind: "ran" | "end", table: number, error?: string }} Entry
 */

/** @type {Entry[]} */
let entries = [];
/** The next entry to replay. It is past the last one except during a restore. */
let position = 0;
/** Whose code is running: an action's own, that which finds a fact for one, or anyone else's. */
let running = /** @type {"action" | "fact" | "other"} */ ("other");
/** @type {Map<string, (...parameters: any[]) => unknown>} */
const actions = new Map();
/** @type {() => import("../types.js").Table} */
let table;

/** @param {() => import("../types.js").Table} getTable */
export function watchTable(getTable) {
  table = getTable;
}

const isReplaying = () => position < entries.length;

/** @param {Entry} entry */
function record(entry) {
  position = entries.push(entry);
}

/** @template T @param {typeof running} who @param {() => T} work @returns {{ value?: T, error?: string, thrown?: unknown }} */
function attempt(who, work) {
  const before = running;
  running = who;
  try {
    return { value: work() };
  } catch (thrown) {
    return { error: String(thrown), thrown };
  } finally {
    running = before;
  }
}

/** @template T @param {{ value?: T, error?: string, thrown?: unknown }} outcome */
function resultOf({ value, error, thrown }) {
  if (error !== undefined) throw thrown ?? new Error(error);
  return /** @type {T} */ (value);
}

/**
 * Makes `action` one that a restore takes again. Its parameters must be JSON.
 * @template {(...parameters: any[]) => unknown} Action @param {string} name @param {Action} action @returns {Action}
 */
export function journalled(name, action) {
  actions.set(name, action);
  return /** @type {Action} */ (
    (...parameters) => {
      record({ kind: "action", table: table().length, name, parameters });
      const outcome = attempt("action", () => action(...parameters));
      record({ kind: "end", table: table().length, error: outcome.error });
      return resultOf(outcome);
    }
  );
}

export function isInAction() {
  return running === "action";
}

/** Within an action: what `find` gives, which must be JSON. A replay does not call it. @template T @param {() => T} find */
export function fact(find) {
  if (running !== "action") return find();
  if (isReplaying()) return resultOf(/** @type {{ value?: T }} */ (next("fact")));
  const outcome = attempt("fact", find);
  record({ kind: "fact", value: outcome.value, error: outcome.error });
  return resultOf(outcome);
}

/**
 * Within an action: runs a library's own code. A replay leaves that out, as the image has what it wrote to memory,
 * but takes any actions that it took.
 * @param {() => void} code
 */
export function runLibraryCode(code) {
  if (isReplaying()) {
    replayActions();
    const entry = next("ran");
    leaveGap(entry.table);
    return resultOf(entry);
  }
  const outcome = attempt("other", code);
  record({ kind: "ran", table: table().length, error: outcome.error });
  return resultOf(outcome);
}

/** @param {Entry["kind"]} kind @returns {any} */
function next(kind) {
  if (entries[position]?.kind !== kind) throw new Error(`the journal has no "${kind}" at entry ${position}`);
  return entries[position++];
}

/** Between actions the table may have grown by slots that are filled later (closures.js). @param {number} length */
function leaveGap(length) {
  if (table().length > length) throw new Error(`the table of functions has drifted, by entry ${position}`);
  table().grow(length - table().length);
}

function replayActions() {
  while (entries[position]?.kind === "action") {
    const { table: length, name, parameters } = next("action");
    leaveGap(length);
    const { error } = attempt("action", () => /** @type {Function} */ (actions.get(name))(...parameters));
    const end = entries[position++];
    if (end?.kind !== "end" || end.table !== table().length || (error === undefined) !== (end.error === undefined)) {
      throw new Error(`${name}(${parameters[0]}) went otherwise than when it was journalled: ${error ?? "it drifted"}`);
    }
  }
}

export function save() {
  return { entries, table: table().length };
}

/** This process's own journal must be the start of the saved one. @param {ReturnType<typeof save>} saved */
export function restore(saved) {
  if (JSON.stringify(saved.entries.slice(0, entries.length)) !== JSON.stringify(entries)) {
    throw new Error("this process has loaded other libraries than the image has");
  }
  entries = saved.entries;
  replayActions();
  if (isReplaying()) throw new Error(`the journal has no action at entry ${position}`);
  leaveGap(saved.table);
}
