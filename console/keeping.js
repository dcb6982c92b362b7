// Stores the console's notebook in the browser's IndexedDB, for notebook.js and cell.js. Each cell is a record of its
// own, so tabs do not overwrite one another's cells.

import { createStore, delMany, entries, promisifyRequest } from "idb-keyval";
import { errorMessage, notify } from "./dom.js";

/**
 * @import {Progress} from "./runs.js"
 * @typedef {{id: string, order: number, code: string}} CellSource
 * @typedef {Progress & {number: number, run: string}} CellResult `number` is the execution number, and `run` is the
 *   server's id for the run.
 */

/** @param {unknown} error */
const warn = (error) =>
  notify(`This browser cannot keep the cells, so export them before you leave: ${errorMessage(error)}`, true);

export class CellStorage {
  #store;

  /** @param {string} name */
  constructor(name) {
    this.#store = createStore(name, "cells");
  }

  /** @returns {Promise<{source: CellSource, result?: CellResult}[]>} */
  async load() {
    const records = new Map(await entries(this.#store).catch((error) => (warn(error), [])));
    const sources = [...records].filter(([key]) => String(key).startsWith("source ")).map(([, source]) => source);
    sources.sort((a, b) => a.order - b.order);
    return sources.map((source) => ({ source, result: records.get(`result ${source.id}`) }));
  }

  /** @param {CellSource} source */
  saveSource(source) {
    return this.#put(`source ${source.id}`, source);
  }

  /** @param {string} id @param {CellResult} result */
  saveResult(id, result) {
    return this.#put(`result ${id}`, result);
  }

  /**
   * Writes a record and commits at once, since a reload would abort a write that waits for the page.
   * @param {string} key
   * @param {unknown} value
   */
  #put(key, value) {
    return this.#store("readwrite", (cells) => {
      cells.put(value, key);
      cells.transaction.commit();
      return promisifyRequest(cells.transaction);
    }).catch(warn);
  }

  /** @param {string} id */
  deleteCell(id) {
    return delMany([`source ${id}`, `result ${id}`], this.#store).catch(warn);
  }
}
