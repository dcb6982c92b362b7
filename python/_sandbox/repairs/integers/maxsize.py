"""Adds a note to the reply when the user's code reads `sys.maxsize`, which is only 2**31 - 1 here.

The value stays, since C functions refuse a larger one.
"""

import linecache
import re
import sys
from types import FrameType
from typing import Any

from ... import hooks, host

_MAXSIZE = sys.maxsize
# On a line that matches, `sys.maxsize` only means "no limit", and needs no note.
_HARMLESS_USE = re.compile(r"printoptions|field_size_limit|set_option|option_context")
_seen_lines: set[tuple[str, int]] = set()


def _note_once(frame: FrameType) -> None:
    location = frame.f_code.co_filename, frame.f_lineno
    if location not in _seen_lines and not _HARMLESS_USE.search(linecache.getline(*location)):
        host.note("sys.maxsize is only 2**31 - 1 here. For a bound above every value, use math.inf or 2**63 - 1.")
    _seen_lines.add(location)


def _missing_attribute(name: str) -> Any:
    """The `__getattr__` of `sys`."""
    if name == "__all__":
        return [name for name in dir(sys) if not name.startswith("_")]
    if name != "maxsize":
        raise AttributeError(f"module 'sys' has no attribute {name!r}")
    frame = sys._getframe().f_back
    if frame and hooks.is_user_frame(frame):
        _note_once(frame)
    return _MAXSIZE


def install() -> None:
    # A property would need a subclass, and importlib makes every new module from `type(sys)`.
    del vars(sys)["maxsize"]
    vars(sys).update(__getattr__=_missing_attribute, __dir__=lambda: [*vars(sys), "maxsize"])
