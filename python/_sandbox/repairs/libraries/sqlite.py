"""Gives `sqlite3` a current SQLite: the one inside apsw's compiled module, which the binary embeds.

apsw exports none of SQLite's routines, but SQLite passes them all to an extension. js/libc/sqlite.js is that extension.
"""

import functools
import importlib
from typing import Any

from ... import hooks, host


@functools.cache
def _load() -> Any:
    """Loads apsw, connects its SQLite to `_sqlite3`, and returns apsw.

    A session that installs apsw gets a separate copy, with its own SQLite.
    """
    apsw: Any = importlib.import_module("_sandbox.apsw")
    # A memory mapping here is a copy of the file, which would go stale. So `PRAGMA mmap_size` must have no effect.
    apsw.shutdown()
    apsw.config(apsw.SQLITE_CONFIG_MMAP_SIZE, 0, 0)
    apsw.initialize()

    # SQLite asks its VFS for an extension's entry point, so the extension needs no file.
    methods = {
        "xDlOpen": lambda _vfs, _path: 1,
        "xDlSym": lambda _vfs, _handle, _name: host.js.addSqliteEntryPoint(),
        "xDlClose": lambda _vfs, _handle: None,
    }
    loader = type("ExtensionLoader", (apsw.VFS,), methods)("extension-loader", base="")
    connection = apsw.Connection(":memory:", vfs="extension-loader")
    connection.enable_load_extension(True)
    connection.load_extension("sqlite.js")
    connection.close()
    loader.unregister()
    # The connection seeded `random()`, and a template (an interpreter that sessions are forked from) would pass that
    # seed to every session. This call discards the seed.
    apsw.randomness(0)
    return apsw


def _repair(module: Any) -> None:
    module.sqlite_version = _load().sqlite_lib_version()


def install() -> None:
    hooks.after_import("_sqlite3")(_repair)
