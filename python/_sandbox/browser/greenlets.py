"""As much of `greenlet` as Playwright's sync API uses, on fibers.

A thread's greenlets take turns being that thread: the one that runs has the thread's number, so
locks, thread-local data and interrupts follow it. The others wait under numbers of their own.
"""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any

from .. import fibers, threads

# Threads have positive numbers.
_numbers = itertools.count(-1, -1)
_current: dict[int, greenlet] = {}


class GreenletExit(BaseException):
    """Ends a greenlet without being raised in its parent."""


class error(Exception):
    """A switch to another thread's greenlet."""


class greenlet:
    def __init__(self, run: Callable[..., Any] | None = None, parent: greenlet | None = None) -> None:
        self.run = run
        self.parent = parent or (getcurrent() if run else None)
        self.dead = False
        self._started = run is None
        self._thread = fibers.current
        self._number = next(_numbers)
        # What it was handed when it was switched to: arguments, or an exception.
        self._gift: tuple[Any, ...] | BaseException | None = None

    @staticmethod
    def getcurrent() -> greenlet:
        return getcurrent()

    def __bool__(self) -> bool:
        return self._started and not self.dead

    def switch(self, *args: Any) -> Any:
        return self._transfer(args)

    def throw(self, exception: BaseException | type[BaseException] = GreenletExit) -> Any:
        return self._transfer(exception() if isinstance(exception, type) else exception)

    def _transfer(self, gift: tuple[Any, ...] | BaseException) -> Any:
        if self._thread != fibers.current:
            raise error("cannot switch to a different thread")
        me = getcurrent()
        me._hand_over(self, gift)
        answer = me._wait()
        return answer[0] if len(answer) == 1 else answer

    def _hand_over(self, target: greenlet, gift: tuple[Any, ...] | BaseException) -> None:
        # From here on an interrupt is left for the target.
        fibers.current = self._number
        while target.dead and target.parent is not None:
            target = target.parent
        target._gift = gift
        if target._started:
            fibers.unpark(target._number)
        else:
            target._started = True
            loop = asyncio._get_running_loop()
            threads.start_new_thread(target._main, (loop,))

    def _wait(self) -> tuple[Any, ...]:
        while (gift := self._gift) is None:
            fibers.park()
        self._gift = None
        _current[self._thread] = self
        fibers.current = self._thread
        if isinstance(gift, BaseException):
            raise gift
        return gift

    def _main(self, loop: asyncio.AbstractEventLoop | None) -> None:
        asyncio._set_running_loop(loop)
        outcome: tuple[Any, ...] | BaseException
        try:
            try:
                arguments = self._wait()
                outcome = (self.run and self.run(*arguments),)
            finally:
                fibers.current = self._number
        except GreenletExit as ending:
            outcome = (ending,)
        except BaseException as failure:
            outcome = failure
        self.dead, self.run = True, None
        self._hand_over(self, outcome)


def getcurrent() -> greenlet:
    if fibers.current not in _current:
        _current[fibers.current] = greenlet()
    return _current[fibers.current]
