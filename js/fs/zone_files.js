// Provides the time zone database where Linux has it, for `zoneinfo`, dateutil and whatever else reads it there. It is
// the database that local time uses (src/guest/tzif.rs). A file is made when it is first looked up, so a saved
// interpreter holds only the files in use. js/boot.js sets the folder up, and js/image/file_tree.js does so again after
// a restore.

import { ops } from "../runtime/ops.js";

/** @typedef {any} Node a file or folder of Emscripten's file system */

export const ZONE_FOLDER = "/usr/share/zoneinfo";
const [FILE_MODE, FOLDER_MODE] = [0o100644, 0o040755];

/** The names of all zones, once they are needed. @type {string[] | undefined} */
let zones;

/** @param {string} prefix @returns {string[]} the rest of each zone's name that begins with `prefix` */
function zonesUnder(prefix) {
  zones ??= ops.op_from_utf8(ops.op_asset("zoneinfo/")).split("\n");
  return zones.filter((zone) => zone.startsWith(prefix)).map((zone) => zone.slice(prefix.length));
}

/**
 * Has the files of zones appear in `folder` as they are looked up.
 * @param {import("../types.js").Pyodide} pyodide
 * @param {Node} folder
 * @param {string} prefix how the names of the zones in `folder` begin, such as "America/"
 */
export function provideZonesLazily(pyodide, folder, prefix = "") {
  const { MEMFS } = pyodide.FS.filesystems;
  const originalOps = folder.node_ops;
  folder.zonePrefix = prefix;

  /** Makes the zone's file or the folder of zones with that name, if there is one. @param {string} name */
  function add(name) {
    if (Object.hasOwn(folder.contents, name)) return;
    const path = prefix + name;
    if (zonesUnder(path).includes("")) {
      const contents = ops.op_asset(`zoneinfo/${path}`);
      Object.assign(MEMFS.createNode(folder, name, FILE_MODE, 0), { contents, usedBytes: contents.length });
    } else if (zonesUnder(`${path}/`).length > 0) {
      provideZonesLazily(pyodide, MEMFS.createNode(folder, name, FOLDER_MODE, 0), `${path}/`);
    }
  }

  folder.node_ops = {
    ...originalOps,
    /** @param {Node} _ @param {string} name */
    lookup(_, name) {
      add(name);
      return Object.hasOwn(folder.contents, name) ? folder.contents[name] : originalOps.lookup(folder, name);
    },
    readdir() {
      for (const rest of zonesUnder(prefix)) add(rest.split("/")[0]);
      return originalOps.readdir(folder);
    },
  };
}
