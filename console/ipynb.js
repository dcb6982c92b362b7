// Downloads the console's notebook in Jupyter's format, version 4.5, for the Export button of page.js.

/**
 * @import {Cell} from "./cell.js"
 * @import {CellResult} from "./keeping.js"
 * @import {Output} from "./runs.js"
 */

/** @param {Output} output @param {CellResult} result */
function toJupyterOutput({ kind, text, type = "" }, { number, raised }) {
  switch (kind) {
    case "stdout":
    case "stderr":
      return { output_type: "stream", name: kind, text };
    case "picture":
      return { output_type: "display_data", data: { [type]: text }, metadata: {} };
    case "value":
      return { output_type: "execute_result", execution_count: number, data: { "text/plain": text }, metadata: {} };
    case "traceback":
      return {
        output_type: "error",
        ename: raised?.[0] ?? "",
        evalue: raised?.[1] ?? "",
        traceback: text.trimEnd().split("\n"),
      };
    default:
      return { output_type: "stream", name: "stderr", text: `[${kind === "file" ? "Wrote " : ""}${text}]\n` };
  }
}

/** @param {Cell[]} cells */
export function exportNotebook(cells) {
  const notebook = {
    nbformat: 4,
    nbformat_minor: 5,
    metadata: {
      kernelspec: { name: "python3", display_name: "Python 3", language: "python" },
      language_info: { name: "python" },
    },
    cells: cells
      .filter(({ code, result }) => code.trim() || result)
      .map(({ id, code, result }) => ({
        id,
        cell_type: "code",
        metadata: {},
        source: code,
        execution_count: result?.number ?? null,
        outputs: result?.outputs.map((output) => toJupyterOutput(output, result)) ?? [],
      })),
  };
  const href = URL.createObjectURL(new Blob([JSON.stringify(notebook, null, 1)], { type: "application/x-ipynb+json" }));
  Object.assign(document.createElement("a"), { href, download: "notebook.ipynb" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
