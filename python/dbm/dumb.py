"""The standard library's `dbm.dumb`, which Pyodide leaves out: a database of two files.

NAME.dat holds the values. NAME.dir, the index, has a line for each key with the offset and size of the key's value.
"""

import ast
import builtins
import os
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any, Self

from . import FileName

__all__ = ["error", "open"]

error = OSError

# Each value starts at a multiple of this size, and may be replaced in place by a value that takes no more blocks.
_BLOCK_BYTES = 512


def _block_count(size: int) -> int:
    return -(-size // _BLOCK_BYTES)


def _encoded(item: Any, what: str) -> bytes:
    if not isinstance(item, str | bytes | bytearray):
        raise TypeError(f"{what} must be bytes or strings")
    return item.encode() if isinstance(item, str) else bytes(item)


class _Database(MutableMapping[Any, Any]):
    # The offset and size of each key's value, or `None` once the database is closed.
    _locations: dict[bytes, tuple[int, int]] | None = None

    def __init__(self, name: str, flag: str, mode: int) -> None:
        self._data_path, self._index_path = Path(f"{name}.dat").absolute(), Path(f"{name}.dir").absolute()
        self._is_writable, self._has_outdated_lines = flag != "r", False
        for path in (self._data_path, self._index_path):
            if flag == "n":
                path.unlink(missing_ok=True)
            if flag in ("c", "n") and not path.exists():
                path.touch(mode)
        # A later line about a key replaces an earlier one.
        entries = map(ast.literal_eval, self._index_path.read_text("latin-1").split("\n")[:-1])
        self._locations = {key.encode("latin-1"): location for key, location in entries}

    def _checked_locations(self, *, to_write: bool = False) -> dict[bytes, tuple[int, int]]:
        """Returns `_locations`. Raises `error` if the database is closed, or is read-only and `to_write` is set."""
        if to_write and not self._is_writable:
            raise error("The database is opened for reading only")
        if self._locations is None:
            raise error("DBM object has already been closed")
        return self._locations

    def _write_index(self, locations: dict[bytes, tuple[int, int]], mode: str) -> None:
        with builtins.open(self._index_path, mode, encoding="latin-1") as index:
            index.writelines(f"{key.decode('latin-1')!r}, {location!r}\n" for key, location in locations.items())

    def __getitem__(self, key: Any) -> bytes:
        start, size = self._checked_locations()[key.encode() if isinstance(key, str) else key]
        with builtins.open(self._data_path, "rb") as data:
            data.seek(start)
            return data.read(size)

    def __setitem__(self, key: Any, value: Any) -> None:
        locations = self._checked_locations(to_write=True)
        key, value = _encoded(key, "keys"), _encoded(value, "values")
        with builtins.open(self._data_path, "rb+") as data:
            fits = key in locations and _block_count(len(value)) <= _block_count(locations[key][1])
            start = locations[key][0] if fits else _block_count(data.seek(0, os.SEEK_END)) * _BLOCK_BYTES
            data.seek(start)
            data.write(value)
        self._has_outdated_lines |= key in locations
        locations[key] = start, len(value)
        self._write_index({key: locations[key]}, "a")

    def __delitem__(self, key: Any) -> None:
        del self._checked_locations(to_write=True)[key.encode() if isinstance(key, str) else key]
        self._has_outdated_lines = True
        self.sync()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._checked_locations())

    iterkeys = __iter__

    def __len__(self) -> int:
        return len(self._checked_locations())

    def keys(self) -> Any:
        return list(self)

    def items(self) -> Any:
        return [(key, self[key]) for key in self]

    def sync(self) -> None:
        """Drops the index's outdated lines."""
        if self._locations is not None and self._has_outdated_lines:
            self._write_index(self._locations, "w")
            self._has_outdated_lines = False

    def close(self) -> None:
        self.sync()
        self._locations = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(file: FileName, flag: str = "c", mode: int = 0o666) -> _Database:
    if flag not in ("r", "w", "c", "n"):
        raise ValueError("Flag must be one of 'r', 'w', 'c', or 'n'")
    return _Database(os.fsdecode(file), flag, mode)
