// File locks. Emscripten grants each without asking anyone; those on mounts are asked of the server instead.
//
// Nothing here waits. python/_sandbox/repairs/locks.py does that, as it can let other threads run and be interrupted.

import { call } from "../runtime/wire.js";

const [F_GETLK, F_SETLK, F_SETLKW] = [12, 13, 14];
const [SEEK_CUR, SEEK_END] = [1, 2];
/** By the C library's number for each. */
const KINDS = ["shared", "exclusive", "unlocked"];
/** Where the fields of `struct flock` are. */
const [TYPE, WHENCE, START, LENGTH, PID] = [0, 2, 8, 16, 24];
/** The byte of SQLite's `-shm` file on which each connection to a database in WAL mode keeps a lock. */
const WAL_USERS = 128n;
/** The byte of a database that SQLite locks first in each transaction. */
const PENDING_BYTE = 0x40000000n;

/** @param {() => import("../types.js").Module} module @param {Record<string, any>} emscriptens the stock imports */
export function lockImports(module, { __syscall_fcntl64 }) {
  /** @param {any} stream @param {number} command @param {DataView} lock @returns {string | undefined} an errno's name */
  function control(stream, command, lock) {
    const whence = lock.getInt16(WHENCE, true);
    const base = whence === SEEK_CUR ? stream.position : whence === SEEK_END ? stream.stream_ops.getattr(stream).size : 0;
    let [kind, start, len] = [KINDS[lock.getInt16(TYPE, true)], BigInt(base) + lock.getBigInt64(START, true), lock.getBigInt64(LENGTH, true)];
    if (len < 0) [start, len] = [start + len, -len];
    if (!kind || start < 0 || whence < 0 || whence > SEEK_END) return "EINVAL";
    if (start === PENDING_BYTE) stream.shared.isDatabase = true;
    // Connections in WAL mode share memory, and a mapping here is a copy. So one session at a time may have such a database.
    if (kind === "shared" && start === WAL_USERS && stream.path.endsWith("-shm")) kind = "exclusive";

    const wanted = { kind, start: Number(start), len: Number(len) };
    const action = command === F_GETLK ? { test_lock: wanted } : { lock: wanted };
    const { value, code } = call({ handle: { handle: stream.shared.handle, action } });
    if (code || command !== F_GETLK) return code;
    lock.setInt16(TYPE, KINDS.indexOf(value?.kind ?? "unlocked"), true);
    if (value) {
      lock.setInt16(WHENCE, 0, true);
      lock.setBigInt64(START, BigInt(value.start), true);
      lock.setBigInt64(LENGTH, BigInt(value.len), true);
      lock.setInt32(PID, 0, true);
    }
    return undefined;
  }

  return {
    /** @param {number} descriptor @param {number} command @param {number} rest where the other arguments are */
    __syscall_fcntl64(descriptor, command, rest) {
      const { FS, HEAPU8, HEAPU32, ERRNO_CODES } = module();
      const stream = [F_GETLK, F_SETLK, F_SETLKW].includes(command) && FS.streams[descriptor];
      if (!stream?.shared?.handle) return __syscall_fcntl64(descriptor, command, rest);
      try {
        const code = control(stream, command, new DataView(HEAPU8.buffer, HEAPU32[rest >>> 2]));
        return code ? -(ERRNO_CODES[code] ?? ERRNO_CODES.EIO) : 0;
      } catch {
        // An exception that is thrown through C would be fatal.
        return -ERRNO_CODES.EINVAL;
      }
    },
  };
}

/** @param {import("../types.js").Pyodide} pyodide */
export function serveLocks({ FS }) {
  return {
    /** As `flock`, without waiting. @param {number} descriptor @param {string} kind @returns {string | undefined} an errno's name */
    lockWhole(descriptor, kind) {
      const stream = FS.streams[descriptor];
      if (!stream) return "EBADF";
      const { handle } = stream.shared;
      return handle ? call({ handle: { handle, action: { lock_whole: kind } } }).code : undefined;
    },
  };
}
