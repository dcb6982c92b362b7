// Turns a cell's outputs (text, pictures and written files) into elements of the page, for cell.js.

import { element, link } from "./dom.js";
import { fileUrl } from "./server.js";

/** @import {Output} from "./runs.js" */

/** @type {WeakMap<Element, Output>} */
const outputByElement = new WeakMap();

/** @param {string} text @param {string} path */
export const downloadLink = (text, path) => Object.assign(link(text, fileUrl(path)), { download: "" });

/** @param {Output} output */
async function createElement({ kind, text, type }) {
  if (kind === "file") return element("p", "output file", "Wrote ", downloadLink(text, text));
  if (kind !== "picture") return element("pre", `output ${kind}`, text);
  const picture = Object.assign(new Image(), { className: "output picture", alt: "A picture that the code made" });
  // With its size known first, the page moves only once.
  const loaded = new Promise((resolve) => (picture.onload = picture.onerror = resolve));
  picture.src = `data:${type};base64,${text}`;
  await loaded;
  return picture;
}

/**
 * Returns a function that makes `area` show `outputs`. It changes only what differs, and adds to text in place, so that
 * a selection or a scrolled table stays as the reader has it.
 * @param {HTMLElement} area @param {Output[]} outputs
 */
export async function prepareOutputs(area, outputs) {
  const existing = [...area.children];
  const nodeFor = (/** @type {Output} */ output, /** @type {number} */ index) => {
    const shown = outputByElement.get(existing[index]);
    const fits = shown?.kind === output.kind && (existing[index].tagName === "PRE" || shown.text === output.text);
    return fits ? existing[index] : createElement(output);
  };
  const nodes = await Promise.all(outputs.map(nodeFor));
  return () => {
    existing.filter((node) => !nodes.includes(node)).forEach((node) => node.remove());
    nodes.forEach((node, index) => {
      const [before, { text }] = [outputByElement.get(node)?.text, outputs[index]];
      if (before !== undefined && before !== text) {
        if (text.startsWith(before)) node.append(text.slice(before.length));
        else node.textContent = text;
      }
      outputByElement.set(node, outputs[index]);
      if (area.children[index] !== node) area.insertBefore(node, area.children[index] ?? null);
    });
  };
}
