// The editor of a cell (cell.js): CodeMirror, set up for Python.

import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { pythonLanguage } from "@codemirror/lang-python";
import { bracketMatching, indentOnInput, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { EditorView, keymap } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";

/**
 * @typedef {object} EditorActions
 * @property {() => void} changed
 * @property {(advances: boolean) => void} run Runs the cell. `advances` moves the focus to the next one.
 * @property {(step: number) => boolean} leave Moves to the cell before or after, if there is one.
 */

/** In CodeMirror's "tab focus mode", Tab moves the focus. Any other key ends the mode, as does this timeout. */
const TAB_FOCUS_MS = 3_600_000;

let isTabDown = false;
addEventListener("keydown", (event) => (isTabDown = event.key === "Tab"), true);
for (const eventName of ["keyup", "pointerdown"]) addEventListener(eventName, () => (isTabDown = false), true);

/** @param {EditorView} view */
function letTabLeave(view) {
  view.setTabFocusMode(TAB_FOCUS_MS);
  return true;
}

/** @param {string} code @param {HTMLElement} parent @param {EditorActions} actions */
export function makeEditor(code, parent, actions) {
  const run = (/** @type {boolean} */ advances) => () => {
    actions.run(advances);
    return true;
  };
  const leaveFromEdge =
    (/** @type {number} */ step) =>
    (/** @type {EditorView} */ { state }) => {
      const { empty, head } = state.selection.main;
      return empty && state.doc.lineAt(head).number === (step < 0 ? 1 : state.doc.lines) && actions.leave(step);
    };
  const keys = [
    { key: "Shift-Enter", run: run(true) },
    { key: "Mod-Enter", run: run(false) },
    { key: "Ctrl-m", run: letTabLeave },
    { key: "ArrowUp", run: leaveFromEdge(-1) },
    { key: "ArrowDown", run: leaveFromEdge(1) },
    indentWithTab,
  ];
  const extensions = [
    keymap.of([...keys, ...defaultKeymap, ...historyKeymap]),
    history(),
    pythonLanguage,
    indentUnit.of("    "),
    indentOnInput(),
    bracketMatching(),
    syntaxHighlighting(classHighlighter),
    EditorView.cspNonce.of(document.querySelector("script")?.nonce ?? ""),
    EditorView.contentAttributes.of({ "aria-label": "Python", "aria-describedby": "keys" }),
    EditorView.updateListener.of((update) => update.docChanged && actions.changed()),
    // Someone who is tabbing through the page must not be caught by each cell.
    EditorView.domEventHandlers({ focus: (_, view) => void (isTabDown && letTabLeave(view)) }),
  ];
  return new EditorView({ doc: code, parent, extensions });
}
