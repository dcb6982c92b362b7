"""Runs `multiprocessing` (through pools.py) and the timer of `signal.alarm` on threads.

This interpreter cannot fork, and has no interval timers. Subprocesses are in programs/.
"""

import errno
import importlib
import math
import os
import signal
import sys
import time
import types
import warnings
from typing import Any

from .. import fibers, hooks, threads


class _Alarm:
    """The timer behind SIGALRM."""

    def __init__(self) -> None:
        self._due: float | None = None
        self._interval = 0.0
        self._waiters: list[int] = []

    def getitimer(self, which: int, /) -> tuple[float, float]:
        if which != 0:
            raise OSError(errno.EINVAL, "ITIMER_REAL is the only timer here")
        return (0.0, 0.0) if self._due is None else (max(self._due - time.monotonic(), 1e-6), self._interval)

    def setitimer(self, which: int, seconds: float, interval: float = 0.0, /) -> tuple[float, float]:
        previous = self.getitimer(which)
        self._due, self._interval = time.monotonic() + seconds if seconds else None, interval
        fibers.wake(self._waiters)
        if self._due is not None:
            threads.start_new_thread(self._wait, (self._due,))
        return previous

    def alarm(self, seconds: int, /) -> int:
        return math.ceil(self.setitimer(0, seconds)[0])

    def restart(self) -> list[int]:
        """Restarts the timer after the session is restored, which has ended the waiting threads. Returns their ids."""
        ended, self._waiters = self._waiters, []
        if self._due is not None:
            threads.start_new_thread(self._wait, (self._due,))
        return ended

    def _wait(self, due: float) -> None:
        if not fibers.wait_until(lambda: self._due != due, self._waiters, due - time.monotonic()):
            self.setitimer(0, self._interval, self._interval)
            threads.call_in_thread(fibers.MAIN, self._deliver_signal)

    def _deliver_signal(self) -> None:
        handler = signal.getsignal(signal.SIGALRM)
        if callable(handler):
            handler(signal.SIGALRM, sys._getframe())
        elif handler != signal.SIG_IGN:
            raise SystemExit("Alarm clock")


alarm = _Alarm()


def _pools_hook(function_name: str) -> hooks.Hook:
    """Returns an import hook that imports pools.py and calls its function of that name."""
    return lambda module: getattr(importlib.import_module(f"{__package__}.pools"), function_name)(module)


def _quiet_threadpoolctl(module: Any) -> None:
    """Silences the warning that threadpoolctl, which scikit-learn calls, uses a deprecated part of Pyodide."""
    if find := getattr(module.ThreadpoolController, "_find_libraries_pyodide", None):

        def find_quietly(controller: object) -> None:
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                find(controller)

        module.ThreadpoolController._find_libraries_pyodide = find_quietly


def install() -> None:
    vars(signal).update(alarm=alarm.alarm, setitimer=alarm.setitimer, getitimer=alarm.getitimer, ITIMER_REAL=0)
    # joblib would find for itself that it must run jobs in turn, and warn.
    os.environ["JOBLIB_MULTIPROCESSING"] = "0"
    sys.modules["_multiprocessing"] = types.ModuleType("_multiprocessing")
    hooks.after_import("multiprocessing")(_pools_hook("adapt_multiprocessing"))
    hooks.after_import("concurrent.futures.process")(_pools_hook("adapt_executor"))
    hooks.after_import("threadpoolctl")(_quiet_threadpoolctl)
