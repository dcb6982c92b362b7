"""Makes the blocking calls for a file's lock wait, and makes `flock` take a real lock.

The host only ever tries a lock once (js/fs/locks.js). Polling in Python lets other threads run, and can be interrupted.
"""

import errno
import functools
import operator
import os
import time
from collections.abc import Callable
from typing import Any

from .. import hooks, host

_MAX_PAUSE_SECONDS = 0.02


def _retry_until_granted(attempt: Callable[[], Any]) -> Any:
    """Calls `attempt`, with growing pauses, until it does not raise BlockingIOError."""
    pause = 0.001
    while True:
        try:
            return attempt()
        except BlockingIOError:
            pass
        time.sleep(pause)
        pause = min(2 * pause, _MAX_PAUSE_SECONDS)


def _with_waiting(original: Callable[..., Any], is_blocking: Callable[[int], bool]) -> Callable[..., Any]:
    """Wraps a function whose second argument is a command, so that it waits if `is_blocking(command)`."""

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        try:
            return original(*arguments, **options)
        except BlockingIOError:
            if not is_blocking(operator.index(arguments[1])):
                raise
        return _retry_until_granted(lambda: original(*arguments, **options))

    return wrapper


def _repair_fcntl(fcntl: Any) -> None:
    kinds = {fcntl.LOCK_SH: "shared", fcntl.LOCK_EX: "exclusive", fcntl.LOCK_UN: "unlocked"}
    original_flock = fcntl.flock

    @functools.wraps(original_flock)
    def flock(*arguments: Any, **options: Any) -> None:
        # The original grants every lock, but it does check the types of its arguments.
        original_flock(*arguments, **options)
        file, operation = arguments
        kind = kinds.get(operator.index(operation) & ~fcntl.LOCK_NB)
        code = host.js.lockWhole(int(file) if isinstance(file, int) else file.fileno(), kind) if kind else "EINVAL"
        if code:
            number = getattr(errno, code, errno.EIO)
            raise OSError(number, os.strerror(number))

    fcntl.flock = _with_waiting(flock, lambda operation: not operation & fcntl.LOCK_NB)
    fcntl.lockf = _with_waiting(fcntl.lockf, lambda operation: not operation & fcntl.LOCK_NB)
    fcntl.fcntl = _with_waiting(fcntl.fcntl, lambda command: command == fcntl.F_SETLKW)


def install() -> None:
    hooks.after_import("fcntl")(_repair_fcntl)
    if hasattr(os, "lockf"):
        os.lockf = _with_waiting(os.lockf, lambda command: command == os.F_LOCK)
