"""Implements as much of `greenlet` as Playwright's sync API uses, on fibers (the stacks that threads run on here).

`__init__.py` installs this module as `greenlet`. A thread's greenlets take turns being that thread: the running
greenlet has the thread's id, so locks, thread-local data and interrupts follow it. Each of the others waits under an id
of its own.
"""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from .. import fibers, threads

# These ids are negative, as threads have positive ids.
_waiting_ids = itertools.count(-1, -1)
_current_by_thread: dict[int, greenlet] = {}


class GreenletExit(BaseException):
    """Ends a greenlet without being raised in its parent."""


class error(Exception):
    """Raised on a switch to another thread's greenlet."""


class greenlet:
    def __init__(self, run: Callable[..., Any] | None = None, parent: greenlet | None = None) -> None:
        self.run = run
        self.parent = parent or (getcurrent() if run else None)
        self.dead = False
        self._started = run is None
        self._thread = fibers.current
        self._waiting_id = next(_waiting_ids)
        # The arguments or the exception that a switch passed to this greenlet, until the greenlet takes them.
        self._passed_value: tuple[Any, ...] | BaseException | None = None

    @staticmethod
    def getcurrent() -> greenlet:
        return getcurrent()

    def __bool__(self) -> bool:
        return self._started and not self.dead

    def switch(self, *args: Any) -> Any:
        return self._transfer(args)

    def throw(self, exception: BaseException | type[BaseException] = GreenletExit) -> Any:
        return self._transfer(exception() if isinstance(exception, type) else exception)

    def _transfer(self, value: tuple[Any, ...] | BaseException) -> Any:
        if self._thread != fibers.current:
            raise error("cannot switch to a different thread")
        caller = getcurrent()
        caller._hand_over(self, value)
        answer = caller._wait()
        return answer[0] if len(answer) == 1 else answer

    def _hand_over(self, target: greenlet, value: tuple[Any, ...] | BaseException) -> None:
        """Passes `value` to `target`, or to its nearest live ancestor, and wakes or starts that greenlet."""
        # From here on an interrupt is left for the target.
        fibers.current = self._waiting_id
        while target.dead and target.parent is not None:
            target = target.parent
        target._passed_value = value
        if target._started:
            fibers.unpark(target._waiting_id)
        else:
            target._started = True
            loop = asyncio._get_running_loop()
            threads.start_new_thread(target._main, (loop,))

    def _wait(self) -> tuple[Any, ...]:
        """Waits for a switch to this greenlet. Returns the arguments passed, or raises the exception passed."""
        while (value := self._passed_value) is None:
            fibers.park()
        self._passed_value = None
        _current_by_thread[self._thread] = self
        fibers.current = self._thread
        if isinstance(value, BaseException):
            raise value
        return value

    def _main(self, loop: asyncio.AbstractEventLoop | None) -> None:
        asyncio._set_running_loop(loop)
        outcome: tuple[Any, ...] | BaseException
        try:
            try:
                arguments = self._wait()
                outcome = (self.run and self.run(*arguments),)
            finally:
                fibers.current = self._waiting_id
        except GreenletExit as ending:
            outcome = (ending,)
        except BaseException as failure:
            outcome = failure
        self.dead, self.run = True, None
        self._hand_over(self, outcome)


def getcurrent() -> greenlet:
    if fibers.current not in _current_by_thread:
        _current_by_thread[fibers.current] = greenlet()
    return _current_by_thread[fibers.current]
