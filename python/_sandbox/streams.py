"""Opens and flushes the standard streams around the user's code, which may close or replace them."""

import contextlib
import io
import sys


def reopen(*, even_if_open: bool = False) -> None:
    """Replaces each standard stream that is closed. Output is unbuffered, so that it survives a kill of the process."""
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
    """Flushes `sys.stdout` and `sys.stderr`, which the user's code may have replaced with buffered streams."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
