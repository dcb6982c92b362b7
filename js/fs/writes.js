// Records which files are written, so that python/_sandbox/files.py can name them in a call's reply.

const [O_CREAT, O_TRUNC] = [64, 512];
const MAX_PATHS = 10_000;

/**
 * Hooks Emscripten's file system, and returns this file's members of Python's `host.js`.
 * @param {import("../types.js").Pyodide} pyodide
 */
export function watchWrites({ FS, PATH }) {
  /** @type {Set<string>} */
  const written = new Set();
  /** @param {string} path */
  function add(path) {
    if (written.size < MAX_PATHS && !/^\/(dev|lib|usr|proc)\//.test(path)) written.add(path);
  }
  /** @param {string} path */
  const absolute = (path) => PATH.normalize(path.startsWith("/") ? path : `${FS.cwd()}/${path}`);

  Object.assign(FS.trackingDelegate, {
    onWriteToFile: add,
    /** @param {string} path @param {number} flags */
    onOpenFile: (path, flags) => flags & O_CREAT && flags & O_TRUNC && typeof path === "string" && add(path),
    /** @param {string} from @param {string} to */
    onMovePath(from, to) {
      const folder = `${absolute(from)}/`;
      for (const path of [...written]) if (path.startsWith(folder)) add(absolute(`${to}/${path.slice(folder.length)}`));
      add(absolute(to));
    },
  });
  const { mknod } = FS;
  FS.mknod = (/** @type {string} */ path, /** @type {number} */ mode, /** @type {number} */ device) => {
    const node = mknod(path, mode, device);
    if (FS.isFile(mode)) add(FS.getPath(node));
    return node;
  };
  return {
    /** Returns the JSON of the paths written since the last call, or undefined if there are none. */
    takeWritten() {
      const paths = written.size ? JSON.stringify([...written]) : undefined;
      written.clear();
      return paths;
    },
  };
}
