"""Runs cells in the ways that other MCP servers do, for the tools that imitate those servers (src/tools/compat/).

`main` looks up such a task in `TASKS`.
"""

import builtins
import contextlib
import sys
import types
from collections.abc import Callable, Iterator

from . import cell, host
from .notebook import display

# The limit on a value's plain text, and on its HTML. The two parts together must fit one report.
_MAX_PART_CHARS = 1 << 20


@contextlib.contextmanager
def _replaced(variables: dict[str, object], name: str, value: object) -> Iterator[None]:
    """Sets `variables[name]` to `value` for the length of a `with` block."""
    original, variables[name] = variables[name], value
    try:
        yield
    finally:
        variables[name] = original


def _run_fresh(source: bytes) -> None:
    """Runs a cell in a new, empty `__main__`. The session's own `__main__` is put back unchanged afterwards."""
    main = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    session_main, sys.modules["__main__"] = sys.modules["__main__"], main
    try:
        with _replaced(vars(cell), "namespace", vars(main)):
            cell.run_cell(source, lambda value: "\n" if display.show(value) is None else f"{value!s}\n")
    finally:
        sys.modules["__main__"] = session_main


def _run_rich(source: bytes) -> None:
    """Runs a cell, and reports each value that the cell displays as both plain text and HTML."""
    show = display.show

    def report(value: object) -> None:
        if (text := show(value)) is not None:
            parts = [str(part or "")[:_MAX_PART_CHARS] for part in (text, display.html(value))]
            plain, html = (part.encode(errors="backslashreplace") for part in parts)
            host.report("shown", plain + html, text_len=len(plain))

    with _replaced(vars(display), "show", report):
        cell.run_cell(source, report)


TASKS: dict[str, Callable[[bytes], None]] = {"fresh_cell": _run_fresh, "rich_cell": _run_rich}
