"""Lets `inspect` find a class that a cell defined. A class, unlike a function, does not record its file."""

import inspect
import linecache
import re
from typing import Any


def _cell_of(cls: type) -> str | None:
    """Returns the file name of the cell that defined a class, or None.

    Of the cells that have such a class at that line, this is the one that its methods name, or else the latest.
    """
    header = re.compile(rf"(\s*@(?s:.*?)\n)?\s*class\s+{re.escape(cls.__name__)}\b")
    start = vars(cls).get("__firstlineno__", 1) - 1
    cells = [
        name
        for name in reversed(linecache.cache)
        if name.startswith(("<cell-", "<magic-")) and header.match("".join(linecache.getlines(name)[start:]))
    ]
    method_files = {member.__code__.co_filename for member in vars(cls).values() if inspect.isfunction(member)}
    return min(cells, key=lambda name: name not in method_files, default=None)


def install() -> None:
    original = inspect.getfile

    def getfile(object: Any) -> str:
        """Work out which source or compiled file an object was defined in."""
        return (isinstance(object, type) and object.__module__ == "__main__" and _cell_of(object)) or original(object)

    inspect.getfile = getfile
