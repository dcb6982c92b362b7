"""The standard streams."""

import contextlib
import io
import sys


def reopen(*, even_if_open: bool = False) -> None:
    """Gives a cell working streams. They are unbuffered, so that output survives a kill."""
    for name, device, mode in (("stdin", 0, "r"), ("stdout", 1, "w"), ("stderr", 2, "w")):
        if even_if_open or getattr(getattr(sys, name, None), "closed", False):
            try:
                raw = io.FileIO(device, mode, closefd=False)
            except OSError:
                raw = io.FileIO(f"/dev/{name}", mode)
            buffer = io.BufferedReader(raw) if mode == "r" else raw
            stream = io.TextIOWrapper(buffer, "utf-8", "backslashreplace", newline="\n", write_through=True)
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)


def flush() -> None:
    """Flushes whatever the user's code put in the streams' place."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
