"""Threads without parallelism: each is a WebAssembly stack, and they take turns.

A fiber gives way when it waits, or at a loop or a call once its time slice is over. Signal
handlers leave this module and `threads` alone, which is what makes their functions atomic.
"""

import _asyncio
import _thread
import contextlib
import math
import opcode
import select
import signal
from collections.abc import Callable
from time import monotonic
from types import FrameType

from pyodide.ffi import can_run_sync

from . import host

MAIN = _thread.get_ident()
current = MAIN
# Whether the main fiber is in the user's code, where an interrupt belongs.
interruptible = False
# How many pieces of its work an interrupt must wait for, and whether one is waiting.
_holds = 0
_has_held_interrupt = False

_ATOMIC = {__name__, f"{__package__}.threads", f"{__package__}.importing"}
_SWITCH_POINTS = {opcode.opmap["JUMP_BACKWARD"], opcode.opmap["RESUME"]}
_poller = select.poll
_swap_task = vars(_asyncio)["_swap_current_task"]


def on_interrupt() -> None:
    """A child replaces this, as to it an interrupt stands for any signal."""
    raise KeyboardInterrupt


class OutsideAnyLoop(contextlib.ContextDecorator):
    """Sets aside asyncio's running loop and task, which all fibers would otherwise share."""

    def __enter__(self) -> None:
        self._loop = _asyncio._get_running_loop()
        self._task = self._loop and _swap_task(self._loop, None)
        _asyncio._set_running_loop(None)

    def __exit__(self, *_: object) -> None:
        _asyncio._set_running_loop(self._loop)
        if self._loop and self._task:
            _swap_task(self._loop, self._task)

    def _recreate_cm(self) -> OutsideAnyLoop:
        return OutsideAnyLoop()


def park(seconds: float = math.inf) -> None:
    """Lets other fibers run until `unpark` or the timeout. May return early."""
    global current
    me = current
    _raise_if_interrupted()
    if not can_run_sync():
        raise RuntimeError("cannot wait inside a callback from JavaScript")
    host.js.park(me, seconds * 1000)
    try:
        with OutsideAnyLoop():
            _poller().poll()
    finally:
        current = me
    _raise_if_interrupted()


def unpark(fiber: int) -> None:
    host.js.unpark(fiber)


def wait_until(ready: Callable[[], object], waiters: list[int], seconds: float = math.inf) -> bool:
    """Waits for a condition. Whoever makes it true must call `wake(waiters)`."""
    me = current
    deadline = monotonic() + seconds
    waiters.append(me)
    try:
        while not ready():
            left = deadline - monotonic()
            if left <= 0:
                return False
            park(left)
        return True
    finally:
        waiters.remove(me)


def wake(waiters: list[int]) -> None:
    for fiber in waiters:
        unpark(fiber)


def wake_first(waiters: list[int]) -> None:
    """For what only one can have. A restore may have left fibers in the list that no longer exist."""
    for fiber in waiters:
        if host.js.unpark(fiber):
            return


def sleep(seconds: float, /) -> None:
    """Delay execution for a given number of seconds."""
    if math.isnan(seconds) or seconds < 0:
        raise ValueError("sleep length must be non-negative")
    deadline = monotonic() + seconds
    park(float(seconds))
    while (left := deadline - monotonic()) > 0:
        park(left)


def install_handlers() -> None:
    signal.signal(signal.SIGINT, _on_interrupt)
    signal.signal(signal.SIGURG, _on_blocked)
    signal.signal(signal.SIGVTALRM, _on_slice_end)


def may_be_interrupted() -> bool:
    return interruptible and current == MAIN and not _holds


def hold_interrupts() -> None:
    """Makes an interrupt of the main fiber wait for `release_interrupts`, which then raises it."""
    global _holds
    if current == MAIN:
        _holds += 1


def release_interrupts() -> None:
    global _holds, _has_held_interrupt
    if current == MAIN:
        _holds -= 1
        if _has_held_interrupt and not _holds:
            _has_held_interrupt = False
            on_interrupt()


def _raise_if_interrupted() -> None:
    if may_be_interrupted() and host.js.takeInterrupt():
        on_interrupt()


def _on_interrupt(_number: int, frame: FrameType | None) -> None:
    global _has_held_interrupt
    if not interruptible:
        return
    if _holds:
        _has_held_interrupt = True
    elif current == MAIN and frame and frame.f_globals.get("__name__") not in _ATOMIC:
        on_interrupt()
    else:
        host.js.deferInterrupt()


def _on_blocked(_number: int, _frame: FrameType | None) -> None:
    """A read or a write has found its pipe not ready (js/fs/pipes.js). CPython tries it again when this returns."""
    host.js.watchStreams(current)
    park()


def _on_slice_end(_number: int, frame: FrameType | None) -> None:
    if frame is None or _is_ours(frame) or not can_run_sync():
        return
    # At any other instruction the check for signals came from C, which may hold a lock.
    if frame.f_code.co_code[frame.f_lasti] in _SWITCH_POINTS:
        park(0)


def _is_ours(frame: FrameType) -> bool:
    """Our modules take no locks, so they give way only where they wait. They use `json` between any two steps."""
    while frame.f_globals.get("__package__") == "json" and frame.f_back:
        frame = frame.f_back
    return str(frame.f_globals.get("__package__")).startswith(str(__package__))
