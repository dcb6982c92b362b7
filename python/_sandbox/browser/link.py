"""The connection to one driver, as messages in and out (src/broker/browser/connection.rs)."""

import asyncio
import collections
import contextlib
import errno
import json
from typing import Any

from .. import broker, host, threads

type Message = dict[str, Any]

# The server's limits on one request.
LARGEST_BATCH = 16 << 20
_MOST_LINES = 1000
_NOT_COPIED = "the session was rolled back or forked, which leaves its browser behind"


class Lost(Exception):
    """The driver is gone, and its browsers with it."""


async def _answer(request: broker.Pending) -> tuple[Any, bytes]:
    """Waits on a fiber of its own, so that the event loop goes on."""
    if not request.is_answered():
        loop = asyncio.get_running_loop()
        answered = loop.create_future()

        def wake() -> None:
            if not answered.done():
                answered.set_result(None)

        def wait() -> None:
            with contextlib.suppress(OSError):
                request.result()
            if not loop.is_closed():
                loop.call_soon_threadsafe(wake)

        threads.start_new_thread(wait, ())
        await answered
    try:
        return request.result()
    except OSError as error:
        # Only a copy of the process lacks the handle, or has its requests failed.
        raise Lost(_NOT_COPIED if error.errno == errno.ECONNRESET else error.strerror) from None


class Link:
    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._unsent: collections.deque[bytes] = collections.deque()
        self._sender: asyncio.Task[None] | None = None
        self._lines: collections.deque[bytes] = collections.deque()
        self._partial: list[bytes] = []

    @classmethod
    async def open(cls) -> Link:
        return cls((await _answer(broker.Pending("start_browser")))[0])

    def _ask(self, action: str, blob: bytes = b"") -> broker.Pending:
        return broker.Pending({"browser": {"handle": self._handle, "action": action}}, blob)

    def send(self, line: bytes) -> None:
        """Goes out at once, unless earlier messages are still on their way."""
        self._unsent.append(line)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._keep_sending(self._send_batch()))

    def _send_batch(self) -> broker.Pending:
        batch = [self._unsent.popleft()]
        size = len(batch[0])
        while self._unsent and len(batch) < _MOST_LINES and (size := size + 1 + len(self._unsent[0])) <= LARGEST_BATCH:
            batch.append(self._unsent.popleft())
        return self._ask("send", b"\n".join(batch))

    async def _keep_sending(self, request: broker.Pending) -> None:
        try:
            await _answer(request)
            while self._unsent:
                await _answer(self._send_batch())
        except Lost:
            # Receiving then fails too.
            self.close()

    async def receive(self) -> Message:
        while True:
            while not self._lines:
                *ends, rest = (await _answer(self._ask("receive")))[1].split(b"\n")
                for end in ends:
                    self._lines.append(b"".join([*self._partial, end]))
                    self._partial.clear()
                self._partial.append(rest)
            message: Message = json.loads(self._lines.popleft())
            if "note" not in message:
                return message
            host.note(message["note"])

    def close(self) -> None:
        self._unsent.clear()
        self._ask("close")
