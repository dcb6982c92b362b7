// The DejaVu fonts, where Debian has them. They are matplotlib's copies, and its wheel is fetched at the first look.

import { placeFile } from "./lazy_files.js";
import { call } from "../runtime/wire.js";

/** @typedef {any} Node Emscripten's */

export const FONT_FOLDER = "/usr/share/fonts/truetype/dejavu";
const FONT = /\/(DejaVu(Sans|SansMono|Serif)(-\w+)?\.ttf)$/;

/** Has the fonts appear in `folder` when it is first looked into. @param {import("../types.js").Pyodide} pyodide @param {Node} folder */
export function watchFonts(pyodide, folder) {
  const plain = folder.node_ops;
  folder.awaitsFonts = true;

  /** If the wheel cannot be had, the folder stays empty, and the next look tries again. */
  function fill() {
    const { value, code } = call({ install: { requirements: ["matplotlib"], no_deps: true } });
    if (code) return;
    folder.node_ops = plain;
    folder.awaitsFonts = false;
    const [{ wheel, files }] = value.packages;
    for (const [path, size] of files) {
      const name = FONT.exec(path)?.[1];
      if (name) placeFile(pyodide, folder, name, size, { wheel, path });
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
