"""The standard library's `dbm`, which Pyodide leaves out and `shelve` needs.

This package reads and writes CPython's files of the kinds `dbm.sqlite3` and `dbm.dumb`. The other two kinds, `dbm.gnu`
and `dbm.ndbm`, need C libraries.
"""

import builtins
import importlib
import os
from typing import Any

__all__ = ["error", "open", "whichdb"]

type FileName = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# The first four bytes of GNU dbm's three formats, in both byte orders.
_GNU_MAGIC = {
    number.to_bytes(4, order) for number in (0x13579ACE, 0x13579ACD, 0x13579ACF) for order in ("big", "little")
}


class _Error(Exception):
    __module__, __qualname__ = "dbm", "error"


error = (_Error, OSError)


def whichdb(filename: FileName) -> str | None:
    """Returns the name of a database's module, `None` if there is no such file, or "" for an unknown kind."""
    name = os.fsdecode(filename)
    if os.path.isfile(f"{name}.db") or (os.path.isfile(f"{name}.pag") and os.path.isfile(f"{name}.dir")):
        return "dbm.ndbm"
    if os.path.isfile(f"{name}.dat") and os.path.isfile(f"{name}.dir"):
        return "dbm.dumb"
    try:
        with builtins.open(name, "rb") as file:
            start = file.read(16)
    except OSError:
        return None
    if start == b"SQLite format 3\0":
        return "dbm.sqlite3"
    return "dbm.gnu" if start[:4] in _GNU_MAGIC else ""


def open(file: FileName, flag: str = "r", mode: int = 0o666) -> Any:
    """Opens a database: to read ("r"), to write ("w"), made if need be ("c"), or always new ("n")."""
    kind = None if "n" in flag else whichdb(file)
    if kind is None and "c" not in flag and "n" not in flag:
        raise _Error("db file doesn't exist; use 'c' or 'n' flag to create a new db")
    if kind == "":
        raise _Error("db type could not be determined")
    if kind in ("dbm.gnu", "dbm.ndbm"):
        raise _Error(f"db type is {kind}, but the module is not available; save it with dbm.sqlite3 or dbm.dumb")
    return importlib.import_module(kind or "dbm.sqlite3").open(file, flag, mode)
