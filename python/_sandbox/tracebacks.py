"""Tracebacks that show the user's lines and none of ours."""

import os
import re
import reprlib
import sys
import threading
import traceback
from typing import Any

from .paths import STANDARD_LIBRARY

_OURS = os.path.dirname(__file__) + "/"

# Those of `%xmode`. The first two are both CPython's own form.
MODES = ["Plain", "Context", "Verbose", "Minimal"]
mode = "Context"
# The last one that ended a cell, for `%tb`.
last = ""


def render(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error, compact=True)
    if mode == "Minimal":
        return "".join(summary.format_exception_only())
    if mode == "Verbose":
        _add_values(summary.stack, error)
    pending = [summary]
    while pending:
        link = pending.pop()
        link.stack[:] = _theirs(link.stack)
        pending += [other for other in (link.__cause__, link.__context__, *(link.exceptions or ())) if other]
    return "".join(summary.format())


def _add_values(stack: list[traceback.FrameSummary], error: BaseException) -> None:
    """Shows the variables that each line names."""
    for summary, (frame, _) in zip(stack, traceback.walk_tb(error.__traceback__), strict=False):
        names = re.findall(r"\w+", summary.line or "")
        summary.locals = {name: reprlib.repr(frame.f_locals[name]) for name in names if name in frame.f_locals}


def _theirs(stack: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    frames = [frame for frame in stack if not frame.filename.startswith((_OURS, "<frozen importlib"))]
    # Between our frames and the user's may lie the library code by which we called theirs.
    if stack and stack[0].filename.startswith(_OURS):
        while frames and frames[0].filename.startswith((f"{STANDARD_LIBRARY}/", "<frozen ")):
            del frames[0]
    return frames


def install() -> None:
    def on_thread_error(failure: Any) -> None:
        if not isinstance(failure.exc_value, SystemExit):
            print(f"Exception in thread {failure.thread.name}:\n{render(failure.exc_value)}", end="", file=sys.stderr)

    threading.excepthook = on_thread_error
