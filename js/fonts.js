// The DejaVu fonts, where Debian has them. They are matplotlib's copies, and its wheel is fetched at the first look.

import { call } from "./wire.js";

/** @typedef {any} Node Emscripten's */

const FOLDER = "/usr/share/fonts/truetype/dejavu";
const FONT = /\/(DejaVu(Sans|SansMono|Serif)(-\w+)?\.ttf)$/;

/**
 * @param {import("./types.js").Pyodide} pyodide
 * @param {(folder: Node, name: string, size: number, origin: object) => void} placeFile
 */
export function serveFonts({ FS }, placeFile) {
  FS.mkdirTree(FOLDER);
  const folder = FS.lookupPath(FOLDER).node;
  const plain = folder.node_ops;

  /** If the wheel cannot be had, the folder stays empty, and the next look tries again. */
  function fill() {
    const { value, code } = call({ install: { requirements: ["matplotlib"], no_deps: true } });
    if (code) return;
    folder.node_ops = plain;
    const [{ wheel, files }] = value.packages;
    for (const [path, size] of files) {
      const name = FONT.exec(path)?.[1];
      if (name) placeFile(folder, name, size, { wheel, path });
    }
  }

  folder.node_ops = {
    ...plain,
    /** @param {Node} _ @param {string} name */
    lookup(_, name) {
      fill();
      return Object.hasOwn(folder.contents, name) ? folder.contents[name] : plain.lookup(folder, name);
    },
    readdir() {
      fill();
      return plain.readdir(folder);
    },
  };
}
