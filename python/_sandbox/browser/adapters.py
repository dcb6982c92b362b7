"""The few changes that Playwright's client needs here. They are written for its pinned version."""

import asyncio
import functools
import inspect
import os
import sys
import tempfile
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .. import fibers

_PHOTOGRAPHED = ("Page", "Locator", "ElementHandle")


class Screenshot(bytes):
    """`display` shows it, and so does a cell that ends with it."""

    def _repr_png_(self) -> bytes:
        return bytes(self)


def adapt_client(module: Any) -> None:
    from .transport import BrokerTransport

    original = module.PlaywrightClient.__init__

    def initialize(client: Any, dispatcher_fiber: Any = None) -> None:
        original(client, dispatcher_fiber)
        client._transport.connection = client._connection
        # Uploads and downloads then travel as bytes, so their paths are the session's own.
        client._connection.mark_as_remote()

    module.PipeTransport = BrokerTransport
    module.PlaywrightClient.__init__ = initialize


def adapt_downloads(module: Any) -> None:
    async def path_after_finished(artifact: Any) -> str:
        """The path of a copy in the session."""
        if "_copy" not in vars(artifact):
            path = os.path.join(tempfile.mkdtemp(), "download")
            await artifact.save_as(path)
            artifact._copy = path
        return str(artifact._copy)

    module.Artifact.path_after_finished = path_after_finished


def adapt_async_api(module: Any) -> None:
    def showable(take: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(take)
        async def screenshot(*args: Any, **options: Any) -> Screenshot:
            return Screenshot(await take(*args, **options))

        return screenshot

    for name in _PHOTOGRAPHED:
        kind = getattr(module, name)
        kind.screenshot = showable(kind.screenshot)


def adapt_sync_api(module: Any) -> None:
    """The sync API wants a thread in which only its own event loop counts as running.

    A cell runs inside the session's loop, so that one is set aside for the length of each call.
    """
    manager, base = module.PlaywrightContextManager, sys.modules["playwright._impl._sync_base"]
    manager.__enter__ = fibers.OutsideAnyLoop()(manager.__enter__)
    manager.__exit__ = fibers.OutsideAnyLoop()(manager.__exit__)

    _stop_at_the_caller(sys.modules["playwright._impl.utils.stack_trace"])

    generated = vars(sys.modules["playwright.sync_api._generated"]).values()
    for kind in [base.SyncBase, *(it for it in generated if isinstance(it, type) and base.SyncBase in it.__mro__[1:])]:
        for name, method in list(vars(kind).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(kind, name, _in_own_loop(method, lambda it: it._loop))
    waiter = base.EventContextManager
    waiter.__enter__ = _in_own_loop(waiter.__enter__, lambda it: it._event._sync_base._loop)
    base.EventInfo.value = property(_in_own_loop(base.EventInfo.value.fget, lambda it: it._sync_base._loop))

    def showable(take: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(take)(lambda *args, **options: Screenshot(take(*args, **options)))

    for name in _PHOTOGRAPHED:
        kind = getattr(module, name)
        kind.screenshot = showable(kind.screenshot)


def _stop_at_the_caller(module: Any) -> None:
    """Playwright names a call from the stack of the greenlet that waits for it.

    Part of a waiting fiber's stack is swapped out, and following `f_back` into it would crash the interpreter.
    """
    find = module._sync_caller_frame

    def caller() -> object:
        frame = find()
        return frame and SimpleNamespace(f_code=frame.f_code, f_lineno=0, f_locals=frame.f_locals, f_back=None)

    module._sync_caller_frame = caller


def _in_own_loop(method: Callable[..., Any], loop_of: Callable[[Any], Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **options: Any) -> Any:
        with fibers.OutsideAnyLoop():
            asyncio._set_running_loop(loop_of(self))
            return method(self, *args, **options)

    return call
