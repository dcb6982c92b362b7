// Provides the DejaVu fonts where Debian has them. They are matplotlib's copies, and its wheel is fetched when the
// folder is first read. js/boot.js sets the folder up, and js/image/file_tree.js does so again after a restore.

import { addLazyFile } from "./lazy_files.js";
import { requestSync } from "../runtime/wire.js";

/** @typedef {any} Node a file or folder of Emscripten's file system */

export const FONT_FOLDER = "/usr/share/fonts/truetype/dejavu";
const FONT_PATH_PATTERN = /\/(DejaVu(Sans|SansMono|Serif)(-\w+)?\.ttf)$/;

/**
 * Has the fonts appear in `folder` when it is first looked into.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {Node} folder
 */
export function provideFontsLazily(pyodide, folder) {
  const originalOps = folder.node_ops;
  folder.awaitsFonts = true;

  /**
   * Adds the fonts to the folder. If the wheel cannot be fetched, the folder stays empty, and the next read tries
   * again.
   */
  function fill() {
    const { value, code } = requestSync({ install: { requirements: ["matplotlib"], no_deps: true } });
    if (code) return;
    folder.node_ops = originalOps;
    folder.awaitsFonts = false;
    const [{ wheel, files }] = value.packages;
    for (const [path, size] of files) {
      const name = FONT_PATH_PATTERN.exec(path)?.[1];
      if (name) addLazyFile(pyodide, folder, name, size, { wheel, path });
    }
  }

  folder.node_ops = {
    ...originalOps,
    /** @param {Node} _ @param {string} name */
    lookup(_, name) {
      fill();
      return Object.hasOwn(folder.contents, name) ? folder.contents[name] : originalOps.lookup(folder, name);
    },
    readdir() {
      fill();
      return originalOps.readdir(folder);
    },
  };
}
