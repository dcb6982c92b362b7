// The pane of files, and uploads.

import { ask, button, complain, element, field, fillList, notify, part } from "./dom.js";
import { downloadLink } from "./outputs.js";
import { fileUrl, request } from "./server.js";

/** A folder has no size. A text says why there is no listing. @typedef {{entries: [string, number | null][], more: number} | string} Listing */

const WORKING_FOLDER = "/home/pyodide";
const UNITS = ["bytes", "kB", "MB", "GB"];

/** The one that is shown, and that uploads go to. */
export let folder = WORKING_FOLDER;
/** @type {() => Promise<void>} */
let refresh;
/** The names in `folder`, unless it could not be listed whole. @type {Set<string> | undefined} */
let names;

/** @param {number} size */
function inWords(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), UNITS.length - 1);
  return `${Number((size / 1000 ** power).toPrecision(3))} ${UNITS[power]}`;
}

/** @param {string} path */
async function open(path) {
  const hadFocus = part("files").contains(document.activeElement);
  folder = path;
  await refresh();
  if (hadFocus) /** @type {HTMLElement} */ (part("files").querySelector("a, button") ?? part("root")).focus();
}

/** @param {Listing} listing */
export function showFiles(listing) {
  const quiet = (/** @type {string} */ text) => element("span", "quiet", text);
  const isBelowRoot = folder !== field("root").value;
  /** @type {Node[][]} */
  const rows = isBelowRoot ? [[button("Up", () => open(folder.replace(/\/[^/]*$/, ""))), quiet(folder)]] : [];
  names = undefined;
  if (typeof listing === "string") return fillList("files", [...rows, [quiet(`Not shown: ${listing}.`)]]);
  if (!listing.more) names = new Set(listing.entries.map(([name]) => name));
  for (const [name, size] of listing.entries) {
    const into = () => open(`${folder}/${name}`);
    rows.push(size === null ? [button(`${name}/`, into)] : [downloadLink(name, `${folder}/${name}`), quiet(inWords(size))]);
  }
  if (listing.more) rows.push([quiet(`and ${listing.more} more`)]);
  if (!listing.entries.length) rows.push([quiet("No files.")]);
  fillList("files", rows);
}

/** @param {File[]} files */
async function upload(files) {
  const target = folder;
  await refresh();
  const existing = target === folder ? names : undefined;
  for (const file of files) {
    const path = `${target}/${file.name}`;
    const question = existing ? `Replace ${path}?` : `Upload ${path}? It replaces any file of that name.`;
    if ((!existing || existing.has(file.name)) && !(await ask(question, existing ? "Replace" : "Upload"))) continue;
    notify(`Uploading ${file.name} (${inWords(file.size)})…`);
    try {
      await request(fileUrl(path), { method: "PUT", body: file });
      notify(`Uploaded. Python reads it as ${path}`);
    } catch (error) {
      complain(error);
    }
  }
  await refresh();
}

/** @param {DragEvent} event */
function drop(event) {
  const items = [...(event.dataTransfer?.items ?? [])].filter((item) => item.kind === "file");
  if (!items.length) return;
  // The editor would paste the file's text.
  event.preventDefault();
  event.stopPropagation();
  const plain = items.filter((item) => !item.webkitGetAsEntry()?.isDirectory);
  if (plain.length < items.length) notify("A folder cannot be uploaded: drop its files, or a zip of it.", true);
  upload(plain.flatMap((item) => item.getAsFile() ?? []));
}

/** @param {string[]} mounts @param {() => Promise<void>} lookAgain */
export function setUpFiles(mounts, lookAgain) {
  refresh = lookAgain;
  part("root").append(new Option("Working folder", WORKING_FOLDER), ...mounts.map((point) => new Option(point)));
  part("root").onchange = () => open(field("root").value);
  part("upload").onclick = () => part("chooser").click();
  part("chooser").onchange = () => {
    upload([...(field("chooser").files ?? [])]);
    field("chooser").value = "";
  };
  addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(), true);
  addEventListener("drop", drop, true);
}
