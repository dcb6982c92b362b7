"""CPython's own asyncio loop on fibers, in place of Pyodide's approximation.

As in a notebook, one loop lasts as long as the session and counts as running during every cell.
Unlike in a notebook, `asyncio.run` and `run_until_complete` work too: loops may nest.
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
# A loop that always has work still lets other fibers and the server's orders in this often.
_LONGEST_TURN = 0.002


class _ReadyQueue(collections.deque[Any]):
    """A nested run may take callbacks that the outer one has already counted."""

    def popleft(self) -> Any:
        return super().popleft() if self else types.SimpleNamespace(_cancelled=True)


class _Selector(selectors.SelectSelector):
    def __init__(self, callbacks: _ReadyQueue) -> None:
        super().__init__()
        self._callbacks = callbacks
        self.sleepers: list[int] = []
        self._turn_end = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """Returns whenever its fiber is woken, as a callback may have been scheduled."""
        ready = self._ready()
        # Another thread may have had a turn since the loop chose its timeout. None gets one from here to the park.
        if self._callbacks:
            timeout = 0
        if (ready or timeout == 0) and time.monotonic() < self._turn_end:
            return ready
        self.sleepers.append(fibers.current)
        try:
            fibers.park(0 if ready else math.inf if timeout is None else timeout)
        finally:
            self.sleepers.remove(fibers.current)
            self._turn_end = time.monotonic() + _LONGEST_TURN
        return self._ready()

    def _ready(self) -> list[tuple[selectors.SelectorKey, int]]:
        return [(key, events) for key in self.get_map().values() if (events := links.readiness(key.fd, key.events))]


class EventLoop(_asyncio.selector_events.BaseSelectorEventLoop):  # type: ignore[misc]
    def __init__(self) -> None:
        callbacks = _ReadyQueue()
        selector = _Selector(callbacks)
        self._sleepers = selector.sleepers
        super().__init__(selector)
        self._ready = callbacks

    def _make_self_pipe(self) -> None:
        """Waking a fiber needs no pipe."""

    _close_self_pipe = _make_self_pipe

    def _write_to_self(self) -> None:
        fibers.wake(self._sleepers)

    def _call_soon(self, *args: Any) -> Any:
        handle = super()._call_soon(*args)
        if self._sleepers:
            self._write_to_self()
        return handle

    def call_at(self, *args: Any, **kwargs: Any) -> Any:
        timer = super().call_at(*args, **kwargs)
        self._write_to_self()
        return timer

    def _check_running(self) -> None:
        """Loops may nest."""

    def run_forever(self) -> None:
        self._run_until(None)

    def run_until_complete(self, awaitable: Any) -> Any:
        future = asyncio.ensure_future(awaitable, loop=self)
        self._run_until(future)
        if not future.done():
            raise RuntimeError("Event loop stopped before Future completed.")
        return future.result()

    def _run_until(self, future: asyncio.Future[Any] | None) -> None:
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
    def close(self) -> None:
        """Scripts close their loop when they end, but the next cell needs this one."""

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        """As for `close`."""

    def has_work(self) -> bool:
        return bool(self._ready or self._selector.get_map()) or any(not timer.cancelled() for timer in self._scheduled)


session = _SessionLoop()


class _Policy(_asyncio.events._BaseDefaultEventLoopPolicy):  # type: ignore[misc]
    _loop_factory = EventLoop

    def get_event_loop(self) -> Any:
        loop = self._local._loop
        return session if loop is None or loop.is_closed() else loop


def run_sync[T](awaitable: Awaitable[T], /) -> T:
    """Block until an awaitable is resolved. Pyodide's own would wait without running our loop."""

    async def wait() -> T:
        return await awaitable

    if (loop := _asyncio._get_running_loop()) is not None:
        result: T = loop.run_until_complete(wait())
        return result
    # This is another thread, and what it awaits may belong to the main one's loop.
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
    """Makes the session's loop the running one of the main fiber."""
    session._run_forever_setup()


def idle() -> None:
    """Runs what cells left on the loop, or waits for something to happen."""
    session._run_once()


def finish(coroutine: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
    """Runs a cell that awaits. An interrupt cancels it, and is raised where it was waiting."""

    async def cell() -> tuple[Any, BaseException | None]:
        try:
            return await coroutine, None
        except BaseException as error:
            return None, error

    task = session.create_task(cell(), name="cell", context=context)
    stop: BaseException | None = None
    while not task.done():
        try:
            session._run_until(task)
        except (KeyboardInterrupt, SystemExit) as reason:
            stop = reason
            task.cancel()
    value, error = (None, asyncio.CancelledError()) if task.cancelled() else task.result()
    if stop is not None and isinstance(error, asyncio.CancelledError):
        raise stop.with_traceback(error.__traceback__)
    if error is not None:
        raise error
    return value
