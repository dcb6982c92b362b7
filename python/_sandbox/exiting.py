"""Does what CPython does at exit, which is what completes a zip or gzip file that was left open.

`main` and programs/child.py call this module when a session or a child process ends.
"""

import atexit
import builtins
import gc
import io
import os
import sys

from . import open_files, streams

# In a forked session: the variables that the session began with, by name and address, and the writable files that it
# began with, as `_writable_files` gave them then.
_inherited_variables: set[tuple[str, int]] = set()
_inherited_files: set[tuple[int, int, int]] = set()


def _writable_files() -> set[tuple[int, int, int]]:
    """Returns the descriptor, the server's handle and the offset of each writable file on a mount (a host folder)."""
    return {(fd, handle, os.lseek(fd, 0, os.SEEK_CUR)) for fd, handle, _ in open_files.writable_descriptors()}


def leave_cleanup_to_original() -> None:
    """Keeps a forked session's exit from completing files or removing temporary folders that the original uses."""
    global _inherited_variables, _inherited_files
    atexit._clear()
    _inherited_variables = {(name, id(value)) for name, value in vars(sys.modules["__main__"]).items()}
    _inherited_files = _writable_files()


def _is_file(value: object) -> bool:
    return issubclass(type(value), (io.IOBase, getattr(sys.modules.get("zipfile"), "ZipFile", io.IOBase)))


def finalise() -> None:
    """Runs the exit handlers and the finalisers of the program's variables, and writes out the files that stay open."""
    atexit._run_exitfuncs()
    # A forked session completes an inherited file only if the session has gone on writing that file.
    for descriptor, *_ in _inherited_files & _writable_files():
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    vars(builtins).pop("_", None)
    variables = vars(sys.modules["__main__"])
    # The newest variables go first, as a finaliser may use the modules and settings that came before its object.
    for name in reversed(list(variables)):
        is_inherited = (name, id(variables.get(name))) in _inherited_variables
        if not str(name).startswith("__") and (not is_inherited or _is_file(variables.get(name))):
            variables.pop(name, None)
    gc.collect()
    streams.flush()
    open_files.flush_all()
