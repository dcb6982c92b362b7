"""Runs CPython's own asyncio loop on fibers (see fibers.py), in place of Pyodide's approximation of a loop.

As in a notebook, one loop lasts as long as the session and counts as running during every cell. Unlike in a notebook,
`asyncio.run` and `run_until_complete` work too: loops may nest. `main` and `cell` drive the session's loop.
"""

import asyncio
import collections
import contextvars
import math
import selectors
import time
import types
from collections.abc import Awaitable, Coroutine
from typing import Any

import pyodide.ffi

from . import fibers
from .network import links

# The private parts of asyncio that a loop is built from have no type stubs.
_asyncio: Any = asyncio
# A loop that always has work still yields this often, to other fibers and to messages from the server.
_MAX_TURN_SECONDS = 0.002


class _ReadyQueue(collections.deque[Any]):
    """A loop's queue of ready callbacks, which gives a cancelled placeholder when it is empty.

    A nested run of the loop may take callbacks that the outer run has already counted.
    """

    def popleft(self) -> Any:
        return super().popleft() if self else types.SimpleNamespace(_cancelled=True)


class _Selector(selectors.SelectSelector):
    """A selector that waits by parking its fiber."""

    def __init__(self, callbacks: _ReadyQueue) -> None:
        super().__init__()
        self._callbacks = callbacks
        self.parked_fibers: list[int] = []
        self._turn_end = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """Returns whenever the calling fiber is woken, even with no events, as a callback may have been scheduled."""
        ready = self._ready()
        # Another thread may have scheduled a callback since the loop chose its timeout. No other thread runs between
        # this check and the `park` below.
        if self._callbacks:
            timeout = 0
        if (ready or timeout == 0) and time.monotonic() < self._turn_end:
            return ready
        self.parked_fibers.append(fibers.current)
        try:
            fibers.park(0 if ready else math.inf if timeout is None else timeout)
        finally:
            self.parked_fibers.remove(fibers.current)
            self._turn_end = time.monotonic() + _MAX_TURN_SECONDS
        return self._ready()

    def _ready(self) -> list[tuple[selectors.SelectorKey, int]]:
        return [(key, events) for key in self.get_map().values() if (events := links.readiness(key.fd, key.events))]


class EventLoop(_asyncio.selector_events.BaseSelectorEventLoop):  # type: ignore[misc]
    def __init__(self) -> None:
        callbacks = _ReadyQueue()
        selector = _Selector(callbacks)
        self._parked_fibers = selector.parked_fibers
        super().__init__(selector)
        self._ready = callbacks

    def _make_self_pipe(self) -> None:
        """Waking a fiber needs no pipe."""

    _close_self_pipe = _make_self_pipe

    def _write_to_self(self) -> None:
        fibers.wake(self._parked_fibers)

    def _call_soon(self, *args: Any) -> Any:
        handle = super()._call_soon(*args)
        if self._parked_fibers:
            self._write_to_self()
        return handle

    def call_at(self, *args: Any, **kwargs: Any) -> Any:
        timer = super().call_at(*args, **kwargs)
        self._write_to_self()
        return timer

    def _check_running(self) -> None:
        """Does nothing, so that loops may nest."""

    def run_forever(self) -> None:
        self._run_until(None)

    def run_until_complete(self, awaitable: Any) -> Any:
        future = asyncio.ensure_future(awaitable, loop=self)
        self._run_until(future)
        if not future.done():
            raise RuntimeError("Event loop stopped before Future completed.")
        return future.result()

    def _run_until(self, future: asyncio.Future[Any] | None) -> None:
        """Runs the loop until `future` is done or the loop is stopped, and then restores any outer run's state."""
        outer_thread, outer_hooks = self._thread_id, getattr(self, "_old_agen_hooks", None)
        with fibers.OutsideAnyLoop():
            self._run_forever_setup()
            try:
                while not (future is not None and future.done()):
                    self._run_once()
                    if self._stopping:
                        break
            finally:
                self._run_forever_cleanup()
                self._thread_id: int | None = outer_thread
                self._old_agen_hooks = outer_hooks


class _SessionLoop(EventLoop):
    """The loop that lasts as long as the session."""

    def close(self) -> None:
        """Does nothing: scripts close their loop when they end, but the next cell needs this loop."""

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        """Does nothing, as the next cell needs the executor."""

    def has_work(self) -> bool:
        """Returns whether the loop has a ready callback, a watched descriptor or a timer."""
        return bool(self._ready or self._selector.get_map()) or any(not timer.cancelled() for timer in self._scheduled)


session_loop = _SessionLoop()


class _Policy(_asyncio.events._BaseDefaultEventLoopPolicy):  # type: ignore[misc]
    _loop_factory = EventLoop

    def get_event_loop(self) -> Any:
        loop = self._local._loop
        return session_loop if loop is None or loop.is_closed() else loop


def run_sync[T](awaitable: Awaitable[T], /) -> T:
    """Block until an awaitable is resolved. Pyodide's own would wait without running our loop."""

    async def wait() -> T:
        return await awaitable

    if (loop := _asyncio._get_running_loop()) is not None:
        result: T = loop.run_until_complete(wait())
        return result
    # The caller is not the main thread, and the awaitable may belong to the main thread's loop.
    if isinstance(awaitable, asyncio.Future):
        return asyncio.run_coroutine_threadsafe(wait(), awaitable.get_loop()).result()
    return asyncio.run(wait())


def install() -> None:
    pyodide.ffi.run_sync = run_sync
    _asyncio.events._set_event_loop_policy(_Policy())
    _asyncio.run = fibers.OutsideAnyLoop()(asyncio.runners.run)
    _asyncio.Runner.run = fibers.OutsideAnyLoop()(asyncio.Runner.run)
    _asyncio.EventLoop = _asyncio.SelectorEventLoop = EventLoop


def enter() -> None:
    """Makes the session's loop the running loop of the main fiber."""
    session_loop._run_forever_setup()


def run_once() -> None:
    """Between tasks: runs the callbacks that cells left on the session's loop, or waits until the fiber is woken."""
    session_loop._run_once()


def run_cell_coroutine(coroutine: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
    """Runs a cell that has a top-level `await`, and returns the cell's value.

    An interrupt cancels the cell, and is raised with the traceback of the place where the cell was waiting.
    """

    async def cell() -> tuple[Any, BaseException | None]:
        try:
            return await coroutine, None
        except BaseException as error:
            return None, error

    task = session_loop.create_task(cell(), name="cell", context=context)
    stop_reason: BaseException | None = None
    while not task.done():
        try:
            session_loop._run_until(task)
        except (KeyboardInterrupt, SystemExit) as reason:
            stop_reason = reason
            task.cancel()
    value, error = (None, asyncio.CancelledError()) if task.cancelled() else task.result()
    if stop_reason is not None and isinstance(error, asyncio.CancelledError):
        raise stop_reason.with_traceback(error.__traceback__)
    if error is not None:
        raise error
    return value
