// One cell of the console's notebook (notebook.js): its editor, its execution number and its result.

import { button, element, randomId } from "./dom.js";
import { makeEditor } from "./editor.js";
import { prepareOutputs } from "./outputs.js";
import * as runs from "./runs.js";

/**
 * @import {CellResult, CellSource} from "./keeping.js"
 * @import {Notebook} from "./notebook.js"
 */

/** Makes `change`, and scrolls only if that would push the cell being edited out of view. @param {() => void} change */
function keepingFocusInView(change) {
  const edited = document.activeElement?.closest(".cm-editor");
  const { top = -1, bottom = 0 } = edited?.getBoundingClientRect() ?? {};
  const wasInView = top >= 0 && bottom <= innerHeight + 1;
  change();
  if (wasInView && edited && edited.getBoundingClientRect().bottom > innerHeight) {
    edited.scrollIntoView({ block: "nearest" });
  }
}

export class Cell {
  node = element("section", "cell");
  /** @type {CellResult | undefined} */
  result;
  #notebook;
  #editor;
  #number = element("span", "number", "[ ]");
  #outputs = element("div", "outputs");
  #status = element("p", "status quiet");

  /** @param {Notebook} notebook @param {CellSource} source */
  constructor(notebook, { id, order, code }) {
    this.id = id;
    this.order = order;
    this.#notebook = notebook;
    const frame = element("div", "source");
    this.#editor = makeEditor(code, frame, {
      changed: () => this.#saveOrDelete(),
      run: (advances) => notebook.run(this, advances),
      leave: (step) => notebook.focusBeside(this, step),
    });
    const buttons = [
      button("Run", () => notebook.run(this, false)),
      button("Add below", () => notebook.addAfter(this).focus()),
      button("Delete", () => notebook.remove(this)),
    ];
    this.#outputs.role = "log";
    this.node.append(this.#number, frame, element("div", "actions", ...buttons), this.#outputs, this.#status);
  }

  get code() {
    return this.#editor.state.doc.toString();
  }

  get isRunning() {
    return this.result?.status !== undefined;
  }

  focus() {
    this.#editor.focus();
    this.#editor.dom.scrollIntoView({ block: "nearest" });
  }

  destroy() {
    this.#editor.destroy();
    this.node.remove();
  }

  /** Shows a stored result, and follows its run if that had not ended. @param {CellResult} result */
  async restore(result) {
    this.result = result;
    await this.#show(result);
    if (this.isRunning) await runs.follow(result.run, (progress) => this.#onProgress(progress));
  }

  /** @param {number} number @param {number} timeout In seconds. */
  async run(number, timeout) {
    const run = randomId();
    this.result = { number, run, outputs: [], status: "waiting for its turn" };
    this.#notebook.storage.saveResult(this.id, this.result);
    this.#outputs.replaceChildren();
    this.#showState(this.result);
    await runs.start(run, this.code, timeout, (progress) => this.#onProgress(progress));
  }

  async stop() {
    if (this.result && this.isRunning) await runs.stop(this.result.run);
  }

  /** Stores the cell's code, or deletes the stored cell if it has neither code nor a result. */
  #saveOrDelete() {
    const { id, order, code } = this;
    if (code || this.result) this.#notebook.storage.saveSource({ id, order, code });
    else this.#notebook.storage.deleteCell(id);
  }

  /** @param {runs.Progress} progress */
  async #onProgress(progress) {
    const { number, run } = /** @type {CellResult} */ (this.result);
    const result = { ...progress, number, run };
    if (result.status === undefined && this.node.isConnected) await this.#notebook.storage.saveResult(this.id, result);
    await this.#show(result);
  }

  /** @param {CellResult} result */
  async #show(result) {
    const showOutputs = await prepareOutputs(this.#outputs, result.outputs);
    this.result = result;
    keepingFocusInView(() => {
      showOutputs();
      this.#showState(result);
    });
  }

  /** @param {CellResult} result */
  #showState({ number, status }) {
    this.node.ariaBusy = String(status !== undefined);
    this.node.ariaLabel = `Cell ${number}`;
    this.#number.textContent = `[${status === undefined ? number : "*"}]`;
    this.#status.textContent = status ?? "";
  }
}
