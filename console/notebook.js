// The console's list of cells: adding, removing and running them. page.js makes one for the page.

import { Cell } from "./cell.js";
import { askToConfirm, byId, inputById, notify, notifyError, randomId } from "./dom.js";

/** @import {CellStorage} from "./keeping.js" */

export class Notebook {
  /** @type {Cell[]} */
  cells = [];
  /** Whether the server answered when it was last asked. */
  isConnected = true;
  #onIdle;

  /** @param {CellStorage} storage @param {() => void} onIdle Called when the last running cell has ended. */
  constructor(storage, onIdle) {
    this.storage = storage;
    this.#onIdle = onIdle;
  }

  get isRunning() {
    return this.cells.some((cell) => cell.isRunning);
  }

  async load() {
    const stored = await this.storage.load();
    this.cells = stored.map(({ source }) => new Cell(this, source));
    byId("cells").append(...this.cells.map((cell) => cell.node));
    stored.forEach(
      ({ result }, index) => result && this.#awaitCell(this.cells[index].restore(result), result.status !== undefined),
    );
    const last = this.cells.at(-1);
    (last && !last.result ? last : this.addAfter(last)).focus();
  }

  /** @param {Cell | undefined} before */
  addAfter(before) {
    const index = before ? this.cells.indexOf(before) + 1 : 0;
    const next = this.cells[index];
    // The time puts the last cells of two tabs in order.
    const order = before && next ? (before.order + next.order) / 2 : Math.max(Date.now(), (before?.order ?? 0) + 1);
    const cell = new Cell(this, { id: randomId(), order, code: "" });
    this.cells.splice(index, 0, cell);
    byId("cells").insertBefore(cell.node, next?.node ?? null);
    return cell;
  }

  /** @param {Cell} cell */
  async remove(cell) {
    if (
      cell.code.trim() &&
      !(await askToConfirm("Delete this cell and its result? Variables stay as they are.", "Delete"))
    )
      return;
    cell.stop().catch(notifyError);
    const index = this.cells.indexOf(cell);
    this.cells.splice(index, 1);
    cell.destroy();
    this.storage.deleteCell(cell.id);
    (this.cells[index] ?? this.cells.at(-1) ?? this.addAfter(undefined)).focus();
  }

  /** @param {Cell} cell @param {number} step */
  focusBeside(cell, step) {
    const other = this.cells[this.cells.indexOf(cell) + step];
    other?.focus();
    return Boolean(other);
  }

  /** @param {Cell} cell @param {boolean} advances Whether the focus moves to the next cell. */
  run(cell, advances) {
    if (cell.code.trim()) {
      if (!this.#start(cell)) return;
      if (cell === this.cells.at(-1)) this.addAfter(cell);
    }
    if (advances) this.focusBeside(cell, 1);
  }

  /** Runs the cells in order, and stops at the first that fails. */
  async runAll() {
    for (const cell of this.cells.filter((cell) => cell.code.trim())) {
      const running = cell.node.isConnected ? this.#start(cell) : Promise.resolve();
      if (!running) return;
      await running;
      if (cell.result?.outputs.some(({ kind }) => kind === "traceback" || kind === "failure")) return;
    }
  }

  /** Stops the running cells. The latest goes first, so that none starts when the one before it stops. */
  async interrupt() {
    const running = this.cells.filter((cell) => cell.isRunning);
    for (const cell of running.sort((a, b) => (b.result?.number ?? 0) - (a.result?.number ?? 0))) await cell.stop();
  }

  /**
   * Starts a cell. Returns the run's promise, or undefined if the user has been told why the cell cannot run.
   * @param {Cell} cell
   */
  #start(cell) {
    if (!this.isConnected) return notify("Not run, as the server could not be reached.");
    if (cell.isRunning) return notify("That cell is still running. Esc interrupts it.");
    if (!inputById("timeout").reportValidity()) return undefined;
    const number = Math.max(0, ...this.cells.map((other) => other.result?.number ?? 0)) + 1;
    return this.#awaitCell(cell.run(number, inputById("timeout").valueAsNumber), true);
  }

  /**
   * Shows any error of `work`. If `work` is a run and leaves no cell running, it calls `onIdle`.
   * @param {Promise<void>} work
   * @param {boolean} isRun
   */
  async #awaitCell(work, isRun) {
    await work.catch(notifyError);
    if (isRun && !this.isRunning) this.#onIdle();
  }
}
