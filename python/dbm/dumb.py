"""A database of two files. NAME.dat holds the values, and NAME.dir a line for each key with its value's place."""

import ast
import builtins
import os
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any, Self

from . import FileName

__all__ = ["error", "open"]

error = OSError

# Each value starts at a multiple of this, and may be replaced in place by one that takes no more blocks.
_BLOCK = 512


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _encoded(item: Any, what: str) -> bytes:
    if not isinstance(item, str | bytes | bytearray):
        raise TypeError(f"{what} must be bytes or strings")
    return item.encode() if isinstance(item, str) else bytes(item)


class _Database(MutableMapping[Any, Any]):
    _places: dict[bytes, tuple[int, int]] | None = None

    def __init__(self, name: str, flag: str, mode: int) -> None:
        self._data, self._index = Path(f"{name}.dat").absolute(), Path(f"{name}.dir").absolute()
        self._is_writable, self._is_stale = flag != "r", False
        for path in (self._data, self._index):
            if flag == "n":
                path.unlink(missing_ok=True)
            if flag in ("c", "n") and not path.exists():
                path.touch(mode)
        # A later line about a key replaces an earlier one.
        entries = map(ast.literal_eval, self._index.read_text("latin-1").split("\n")[:-1])
        self._places = {key.encode("latin-1"): place for key, place in entries}

    def _open_places(self, *, to_write: bool = False) -> dict[bytes, tuple[int, int]]:
        if to_write and not self._is_writable:
            raise error("The database is opened for reading only")
        if self._places is None:
            raise error("DBM object has already been closed")
        return self._places

    def _write_index(self, places: dict[bytes, tuple[int, int]], mode: str) -> None:
        with builtins.open(self._index, mode, encoding="latin-1") as index:
            index.writelines(f"{key.decode('latin-1')!r}, {place!r}\n" for key, place in places.items())

    def __getitem__(self, key: Any) -> bytes:
        start, size = self._open_places()[key.encode() if isinstance(key, str) else key]
        with builtins.open(self._data, "rb") as data:
            data.seek(start)
            return data.read(size)

    def __setitem__(self, key: Any, value: Any) -> None:
        places = self._open_places(to_write=True)
        key, value = _encoded(key, "keys"), _encoded(value, "values")
        with builtins.open(self._data, "rb+") as data:
            fits = key in places and _blocks(len(value)) <= _blocks(places[key][1])
            start = places[key][0] if fits else _blocks(data.seek(0, os.SEEK_END)) * _BLOCK
            data.seek(start)
            data.write(value)
        self._is_stale |= key in places
        places[key] = start, len(value)
        self._write_index({key: places[key]}, "a")

    def __delitem__(self, key: Any) -> None:
        del self._open_places(to_write=True)[key.encode() if isinstance(key, str) else key]
        self._is_stale = True
        self.sync()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._open_places())

    iterkeys = __iter__

    def __len__(self) -> int:
        return len(self._open_places())

    def keys(self) -> Any:
        return list(self)

    def items(self) -> Any:
        return [(key, self[key]) for key in self]

    def sync(self) -> None:
        """Drops the index's outdated lines."""
        if self._places is not None and self._is_stale:
            self._write_index(self._places, "w")
            self._is_stale = False

    def close(self) -> None:
        self.sync()
        self._places = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(file: FileName, flag: str = "c", mode: int = 0o666) -> _Database:
    if flag not in ("r", "w", "c", "n"):
        raise ValueError("Flag must be one of 'r', 'w', 'c', or 'n'")
    return _Database(os.fsdecode(file), flag, mode)
