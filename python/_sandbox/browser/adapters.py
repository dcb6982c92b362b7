"""Patches for Playwright's Python client. The import hooks in `__init__.py` call each `adapt_*` with its module.

The patches use Playwright's private names, and are written for the version that the server pins.
"""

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

_CLASSES_WITH_SCREENSHOT = ("Page", "Locator", "ElementHandle")


class Screenshot(bytes):
    """The bytes of a screenshot. `display` shows them as a picture, and so does a cell that ends with them."""

    def _repr_png_(self) -> bytes:
        return bytes(self)


def adapt_client(module: Any) -> None:
    """Makes the client reach its driver through the server, and not through a pipe to a subprocess."""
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
    """Makes `Download.path()` work, although the downloaded file is on the server's side."""

    async def path_after_finished(artifact: Any) -> str:
        """Copies the download into the session, once, and returns the copy's path."""
        if "_copy" not in vars(artifact):
            path = os.path.join(tempfile.mkdtemp(), "download")
            await artifact.save_as(path)
            artifact._copy = path
        return str(artifact._copy)

    module.Artifact.path_after_finished = path_after_finished


def adapt_async_api(module: Any) -> None:
    """Makes the async API's screenshots displayable."""

    def returning_screenshot(take_screenshot: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(take_screenshot)
        async def screenshot(*args: Any, **options: Any) -> Screenshot:
            return Screenshot(await take_screenshot(*args, **options))

        return screenshot

    for name in _CLASSES_WITH_SCREENSHOT:
        cls = getattr(module, name)
        cls.screenshot = returning_screenshot(cls.screenshot)


def adapt_sync_api(module: Any) -> None:
    """Makes the sync API work inside a cell, and makes its screenshots displayable.

    The sync API needs a thread in which only its own event loop counts as running. A cell runs inside the session's
    loop, so the session's loop is set aside for the length of each call.
    """
    manager, base = module.PlaywrightContextManager, sys.modules["playwright._impl._sync_base"]
    manager.__enter__ = fibers.OutsideAnyLoop()(manager.__enter__)
    manager.__exit__ = fibers.OutsideAnyLoop()(manager.__exit__)

    _truncate_caller_stack(sys.modules["playwright._impl.utils.stack_trace"])

    generated = vars(sys.modules["playwright.sync_api._generated"]).values()
    for cls in [base.SyncBase, *(it for it in generated if isinstance(it, type) and base.SyncBase in it.__mro__[1:])]:
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(cls, name, _in_own_loop(method, lambda it: it._loop))
    event_manager = base.EventContextManager
    event_manager.__enter__ = _in_own_loop(event_manager.__enter__, lambda it: it._event._sync_base._loop)
    base.EventInfo.value = property(_in_own_loop(base.EventInfo.value.fget, lambda it: it._sync_base._loop))

    def returning_screenshot(take_screenshot: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(take_screenshot)(lambda *args, **options: Screenshot(take_screenshot(*args, **options)))

    for name in _CLASSES_WITH_SCREENSHOT:
        cls = getattr(module, name)
        cls.screenshot = returning_screenshot(cls.screenshot)


def _truncate_caller_stack(module: Any) -> None:
    """Keeps Playwright from walking past the caller's frame when it names a call from a waiting greenlet's stack.

    Part of a waiting fiber's stack is swapped out, and following `f_back` into that part would crash the interpreter.
    """
    find_caller_frame = module._sync_caller_frame

    def caller() -> object:
        frame = find_caller_frame()
        return frame and SimpleNamespace(f_code=frame.f_code, f_lineno=0, f_locals=frame.f_locals, f_back=None)

    module._sync_caller_frame = caller


def _in_own_loop(method: Callable[..., Any], loop_of: Callable[[Any], Any]) -> Callable[..., Any]:
    """Wraps `method` so that `loop_of(self)` counts as the running event loop during each call."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **options: Any) -> Any:
        with fibers.OutsideAnyLoop():
            asyncio._set_running_loop(loop_of(self))
            return method(self, *args, **options)

    return call
