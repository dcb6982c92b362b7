// Keeps a notebook in the browser. Each cell is a record of its own, so tabs do not overwrite one another's.

import { createStore, delMany, entries, promisifyRequest } from "idb-keyval";
import { explain, notify } from "./dom.js";

/**
 * @import {Progress} from "./runs.js"
 * @typedef {{id: string, order: number, code: string}} Source
 * @typedef {Progress & {number: number, run: string}} Result `run` is the id that the server has it by.
 */

/** @param {unknown} error */
const warn = (error) => notify(`This browser cannot keep the cells, so export them before you leave: ${explain(error)}`, true);

export class Keeper {
  #store;

  /** @param {string} name */
  constructor(name) {
    this.#store = createStore(name, "cells");
  }

  /** @returns {Promise<{source: Source, result?: Result}[]>} */
  async load() {
    const records = new Map(await entries(this.#store).catch((error) => (warn(error), [])));
    const sources = [...records].filter(([key]) => String(key).startsWith("source ")).map(([, source]) => source);
    sources.sort((a, b) => a.order - b.order);
    return sources.map((source) => ({ source, result: records.get(`result ${source.id}`) }));
  }

  /** @param {Source} source */
  keepSource(source) {
    return this.#keep(`source ${source.id}`, source);
  }

  /** @param {string} id @param {Result} result */
  keepResult(id, result) {
    return this.#keep(`result ${id}`, result);
  }

  /** It commits at once, since a reload would abort a write that waits for the page. @param {string} key @param {unknown} value */
  #keep(key, value) {
    return this.#store("readwrite", (cells) => {
      cells.put(value, key);
      cells.transaction.commit();
      return promisifyRequest(cells.transaction);
    }).catch(warn);
  }

  /** @param {string} id */
  forget(id) {
    return delMany([`source ${id}`, `result ${id}`], this.#store).catch(warn);
  }
}
