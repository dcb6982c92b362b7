"""Cells as other servers run them (src/tools/compat/)."""

import builtins
import contextlib
import sys
import types
from collections.abc import Callable, Iterator

from . import cell, host
from .notebook import display

# In characters, so that two such parts fit one message.
_LONGEST_PART = 1 << 20


@contextlib.contextmanager
def _replaced(place: dict[str, object], name: str, value: object) -> Iterator[None]:
    before, place[name] = place[name], value
    try:
        yield
    finally:
        place[name] = before


def _run_fresh(source: bytes) -> None:
    """The session's own `__main__` is set aside, and comes back unchanged."""
    main = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    session_main, sys.modules["__main__"] = sys.modules["__main__"], main
    try:
        with _replaced(vars(cell), "namespace", vars(main)):
            cell.run_cell(source, lambda value: "\n" if display.show(value) is None else f"{value!s}\n")
    finally:
        sys.modules["__main__"] = session_main


def _run_rich(source: bytes) -> None:
    show = display.show

    def report(value: object) -> None:
        if (text := show(value)) is not None:
            parts = [str(part or "")[:_LONGEST_PART] for part in (text, display.html(value))]
            plain, html = (part.encode(errors="backslashreplace") for part in parts)
            host.report("shown", plain + html, text_len=len(plain))

    with _replaced(vars(display), "show", report):
        cell.run_cell(source, report)


TASKS: dict[str, Callable[[bytes], None]] = {"fresh_cell": _run_fresh, "rich_cell": _run_rich}
