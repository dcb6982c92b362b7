"""Waiting for a file's lock, and `flock`. The host only ever tries once (js/fs/locks.js)."""

import errno
import functools
import operator
import os
import time
from collections.abc import Callable
from typing import Any

from .. import hooks, host

_LONGEST_PAUSE = 0.02


def _waiting(attempt: Callable[[], Any]) -> Any:
    pause = 0.001
    while True:
        try:
            return attempt()
        except BlockingIOError:
            pass
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


def _waiting_if(original: Callable[..., Any], waits: Callable[[int], bool]) -> Callable[..., Any]:
    """For a function whose second argument is a command, of which `waits` tells."""

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        try:
            return original(*arguments, **options)
        except BlockingIOError:
            if not waits(operator.index(arguments[1])):
                raise
        return _waiting(lambda: original(*arguments, **options))

    return wrapper


def _repair_fcntl(fcntl: Any) -> None:
    kinds = {fcntl.LOCK_SH: "shared", fcntl.LOCK_EX: "exclusive", fcntl.LOCK_UN: "unlocked"}
    grant_anything = fcntl.flock

    @functools.wraps(grant_anything)
    def flock(*arguments: Any, **options: Any) -> None:
        # It still checks the types of its arguments.
        grant_anything(*arguments, **options)
        file, operation = arguments
        kind = kinds.get(operator.index(operation) & ~fcntl.LOCK_NB)
        code = host.js.lockWhole(int(file) if isinstance(file, int) else file.fileno(), kind) if kind else "EINVAL"
        if code:
            number = getattr(errno, code, errno.EIO)
            raise OSError(number, os.strerror(number))

    fcntl.flock = _waiting_if(flock, lambda operation: not operation & fcntl.LOCK_NB)
    fcntl.lockf = _waiting_if(fcntl.lockf, lambda operation: not operation & fcntl.LOCK_NB)
    fcntl.fcntl = _waiting_if(fcntl.fcntl, lambda command: command == fcntl.F_SETLKW)


def install() -> None:
    hooks.after_import("fcntl")(_repair_fcntl)
    if hasattr(os, "lockf"):
        os.lockf = _waiting_if(os.lockf, lambda command: command == os.F_LOCK)
