"""The standard library's `dbm.sqlite3`, which Pyodide leaves out: a database that is one table of an SQLite file."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any, Self

from . import FileName

_SQLITE_MODES = {"r": "ro", "w": "rw", "c": "rwc", "n": "rwc"}


class error(OSError):
    """Raised for any failure of a `dbm.sqlite3` database."""


class _Database(MutableMapping[Any, Any]):
    def __init__(self, path: Path, flag: str) -> None:
        try:
            uri = f"{path.absolute().as_uri()}?mode={_SQLITE_MODES[flag]}"
            self._connection: sqlite3.Connection | None = sqlite3.connect(uri, autocommit=True, uri=True)
        except sqlite3.Error as failure:
            raise error(str(failure)) from None
        if flag in ("c", "n"):
            self._execute("CREATE TABLE IF NOT EXISTS Dict (key BLOB UNIQUE NOT NULL, value BLOB NOT NULL)")

    def _execute(self, statement: str, *values: object) -> list[Any]:
        """Runs an SQL statement, and returns the first column of each row."""
        if self._connection is None:
            raise error("DBM object has already been closed")
        try:
            return [row[0] for row in self._connection.execute(statement, values).fetchall()]
        except sqlite3.Error as failure:
            raise error(str(failure)) from None

    def __getitem__(self, key: Any) -> Any:
        if not (values := self._execute("SELECT value FROM Dict WHERE key = CAST(? AS BLOB)", key)):
            raise KeyError(key)
        return values[0]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._execute("INSERT OR REPLACE INTO Dict VALUES (CAST(? AS BLOB), CAST(? AS BLOB))", key, value)

    def __delitem__(self, key: Any) -> None:
        if not self._execute("DELETE FROM Dict WHERE key = CAST(? AS BLOB) RETURNING 1", key):
            raise KeyError(key)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._execute("SELECT key FROM Dict"))

    def __len__(self) -> int:
        return int(self._execute("SELECT count(*) FROM Dict")[0])

    def keys(self) -> Any:
        return list(self)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(filename: FileName, /, flag: str = "r", mode: int = 0o666) -> _Database:
    if flag not in _SQLITE_MODES:
        raise ValueError(f"Flag must be one of 'r', 'w', 'c', or 'n', not {flag!r}")
    path = Path(os.fsdecode(filename))
    if flag == "n":
        path.unlink(missing_ok=True)
    if flag in ("c", "n"):
        with contextlib.suppress(FileExistsError):
            path.touch(mode, exist_ok=False)
    return _Database(path, flag)
