"""Formats tracebacks without this package's frames, for errors in cells, threads and child processes."""

import os
import re
import reprlib
import sys
import threading
import traceback
from typing import Any

from .paths import STANDARD_LIBRARY

_SANDBOX_FOLDER = os.path.dirname(__file__) + "/"

# The modes of the `%xmode` magic. The first two both give CPython's own format.
MODES = ["Plain", "Context", "Verbose", "Minimal"]
mode = "Context"
# The last traceback that ended a cell, for the `%tb` magic.
last = ""


def render(error: BaseException) -> str:
    """Returns the traceback of `error`, with its chained and grouped exceptions, in the current `mode`."""
    summary = traceback.TracebackException.from_exception(error, compact=True)
    if mode == "Minimal":
        return "".join(summary.format_exception_only())
    if mode == "Verbose":
        _add_values(summary.stack, error)
    pending = [summary]
    while pending:
        chained = pending.pop()
        chained.stack[:] = _without_sandbox_frames(chained.stack)
        pending += [other for other in (chained.__cause__, chained.__context__, *(chained.exceptions or ())) if other]
    return "".join(summary.format())


def _add_values(stack: list[traceback.FrameSummary], error: BaseException) -> None:
    """Adds to each frame's summary the values of the local variables that the frame's line names."""
    for summary, (frame, _) in zip(stack, traceback.walk_tb(error.__traceback__), strict=False):
        names = re.findall(r"\w+", summary.line or "")
        summary.locals = {name: reprlib.repr(frame.f_locals[name]) for name in names if name in frame.f_locals}


def _without_sandbox_frames(stack: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    frames = [frame for frame in stack if not frame.filename.startswith((_SANDBOX_FOLDER, "<frozen importlib"))]
    # The standard library's frames through which this package called the user's code are dropped too.
    if stack and stack[0].filename.startswith(_SANDBOX_FOLDER):
        while frames and frames[0].filename.startswith((f"{STANDARD_LIBRARY}/", "<frozen ")):
            del frames[0]
    return frames


def install() -> None:
    def on_thread_error(failure: Any) -> None:
        if not isinstance(failure.exc_value, SystemExit):
            print(f"Exception in thread {failure.thread.name}:\n{render(failure.exc_value)}", end="", file=sys.stderr)

    threading.excepthook = on_thread_error
