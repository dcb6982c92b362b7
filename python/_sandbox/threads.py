"""The `_thread` module on fibers, so that `threading` and all that builds on it work unchanged."""

import _thread
import _threading_local
import asyncio
import itertools
import math
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from . import builtin, fibers, host

_idents = itertools.count(fibers.MAIN + 1)
_running: dict[int, tuple[Callable[[], object], Handle]] = {}
# What each thread must do as soon as it next runs.
_errands: dict[int, Callable[[], object]] = {}
# One of the ids that `sys.monitoring` sets aside for no particular tool.
_MONITOR = 4


class Lock:
    __slots__ = ("__weakref__", "_locked", "_waiters")

    def __init__(self) -> None:
        self._locked = False
        self._waiters: list[int] = []

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if timeout != -1 and not blocking:
            raise ValueError("can't specify a timeout for a non-blocking call")
        if timeout != -1 and timeout < 0:
            raise ValueError("timeout value must be a non-negative number")
        if self._locked and not (blocking and self._await_release(math.inf if timeout == -1 else timeout)):
            return False
        self._locked = True
        return True

    __enter__ = acquire

    def _await_release(self, seconds: float) -> bool:
        try:
            return fibers.wait_until(lambda: not self._locked, self._waiters, seconds)
        except BaseException:
            # The release may have woken this thread and no other.
            fibers.wake_first(self._waiters)
            raise

    def release(self) -> None:
        if not self._locked:
            raise RuntimeError("release unlocked lock")
        self._locked = False
        if self._waiters:
            fibers.wake_first(self._waiters)

    def __exit__(self, *_: object) -> None:
        self.release()

    def locked(self) -> bool:
        return self._locked

    def _at_fork_reinit(self) -> None:
        self._locked = False

    def __reduce__(self) -> str:
        raise TypeError("cannot pickle '_thread.lock' object")

    def __repr__(self) -> str:
        return f"<{'locked' if self._locked else 'unlocked'} _thread.lock object at {id(self):#x}>"


class Handle:
    def __init__(self, ident: int = 0) -> None:
        self.ident = ident
        self._done = False
        self._waiters: list[int] = []

    def is_done(self) -> bool:
        return self._done

    def join(self, timeout: float | None = None) -> None:
        fibers.wait_until(self.is_done, self._waiters, math.inf if timeout is None or timeout < 0 else timeout)

    def _set_done(self) -> None:
        self._done = True
        fibers.wake(self._waiters)


def get_ident() -> int:
    return fibers.current


def start_joinable_thread(function: Callable[[], object], handle: Handle | None = None, daemon: bool = True) -> Handle:
    del daemon  # `join_all` asks the `Thread` objects.
    handle = handle or Handle()
    handle.ident = next(_idents)
    _running[handle.ident] = function, handle
    host.js.spawn(handle.ident)
    return handle


def start_new_thread(function: Callable[..., object], args: tuple[Any, ...], kwargs: Any = None) -> int:
    return start_joinable_thread(lambda: function(*args, **(kwargs or {}))).ident


def entry(ident: int) -> None:
    """The bottom of a new thread's stack."""
    fibers.current = ident
    asyncio._set_running_loop(None)
    function, handle = _running[ident]
    try:
        function()
    except SystemExit:
        pass
    except BaseException:
        traceback.print_exc(file=sys.stderr)
    finally:
        del _running[ident]
        _errands.pop(ident, None)
        handle._set_done()


def interject(ident: int, errand: Callable[[], object]) -> None:
    """Makes another thread call `errand`, which may raise, where it is now waiting. This is what a signal does."""
    _errands[ident] = errand
    sys.monitoring.set_local_events(_MONITOR, fibers.park.__code__, sys.monitoring.events.PY_RETURN)
    fibers.unpark(ident)


def _run_errand(*_: object) -> None:
    if fibers.current in _errands and (fibers.current != fibers.MAIN or fibers.interruptible):
        _errands.pop(fibers.current)()


def any_running() -> bool:
    return bool(_running)


def abandon_all() -> dict[int, threading.Thread | None]:
    """Counts every other thread as ended, since its stack is gone. Returns them by id, with any object of theirs."""
    abandoned = {}
    for ident, (_, handle) in _running.items():
        handle._set_done()
        abandoned[ident] = vars(threading)["_active"].pop(ident, None)
    _running.clear()
    _errands.clear()
    return abandoned


def join_all() -> None:
    """Waits for the threads that CPython would wait for at exit."""
    while waited := [t for t in threading.enumerate() if not t.daemon and t is not threading.current_thread()]:
        waited[0].join()


def install() -> None:
    sys.monitoring.use_tool_id(_MONITOR, __name__)
    sys.monitoring.register_callback(_MONITOR, sys.monitoring.events.PY_RETURN, _run_errand)
    recursive_lock, local = vars(threading)["_PyRLock"], _threading_local.local
    vars(_thread).update(
        allocate_lock=Lock,
        LockType=Lock,
        RLock=recursive_lock,
        _local=local,
        get_ident=get_ident,
        start_new_thread=start_new_thread,
        start_joinable_thread=start_joinable_thread,
    )
    vars(threading).update(
        Lock=Lock,
        _allocate_lock=Lock,
        _CRLock=None,
        local=local,
        get_ident=get_ident,
        get_native_id=get_ident,
        _ThreadHandle=Handle,
        _make_thread_handle=Handle,
        _start_joinable_thread=start_joinable_thread,
        _thread_shutdown=join_all,
        _set_name=None,
    )
    thread_class: Any = threading.Thread
    thread_class.native_id = thread_class.ident
    vars(threading.main_thread())["_os_thread_handle"] = Handle(fibers.MAIN)
    # The C versions of these would block every fiber.
    vars(queue)["SimpleQueue"] = vars(queue)["_PySimpleQueue"]
    builtin.provide(time, sleep=fibers.sleep)
