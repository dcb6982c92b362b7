"""What CPython does at exit, for a child process, a script and a session. It is what completes a zip or gzip file."""

import atexit
import builtins
import gc
import sys

from . import open_files, streams

# In a fork: the variables that it began with, by name and address.
_inherited: set[tuple[str, int]] = set()


def leave_cleanup_to_original() -> None:
    """For a fork. Its exit must not complete the files or remove the temporary folders that the original uses."""
    global _inherited
    atexit._clear()
    _inherited = {(name, id(value)) for name, value in vars(sys.modules["__main__"]).items()}


def finalise() -> None:
    """Runs the exit handlers and the finalisers of the program's variables, and writes out the files that stay open."""
    atexit._run_exitfuncs()
    vars(builtins).pop("_", None)
    variables = vars(sys.modules["__main__"])
    # The newest go first, as a finaliser may use the modules and settings that came before its object.
    for name in reversed(list(variables)):
        if not str(name).startswith("__") and (name, id(variables.get(name))) not in _inherited:
            variables.pop(name, None)
    gc.collect()
    streams.flush()
    open_files.flush_all()
