"""The connection to one Playwright driver, which the server runs (src/broker/browser/connection.rs).

transport.py uses this module. Each message is one line of JSON.
"""

import asyncio
import collections
import contextlib
import errno
import json
from typing import Any

from .. import broker, host, threads

type Message = dict[str, Any]

# The server's limits on one "send" request, which carries a batch of lines.
MAX_BATCH_BYTES = 16 << 20
_MAX_BATCH_LINES = 1000
_LOST_IN_COPY_MESSAGE = "the session was rolled back or forked, which leaves its browser behind"


class DriverLost(Exception):
    """The driver is gone, and its browsers with it."""


async def _await_answer(request: broker.PendingRequest) -> tuple[Any, bytes]:
    """Returns the answer to `request`, or raises `DriverLost`. Waits on a new thread, so the event loop goes on."""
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
        # Only a copy of the process gets ECONNRESET: the copy lacks the handle, and its pending requests are failed.
        raise DriverLost(_LOST_IN_COPY_MESSAGE if error.errno == errno.ECONNRESET else error.strerror) from None


class DriverConnection:
    """Sends messages to one driver in order, and receives the driver's messages."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._unsent: collections.deque[bytes] = collections.deque()
        self._sender: asyncio.Task[None] | None = None
        self._received_lines: collections.deque[bytes] = collections.deque()
        self._partial_line: list[bytes] = []

    @classmethod
    async def open(cls) -> DriverConnection:
        """Has the server start a driver, and returns the connection to that driver."""
        return cls((await _await_answer(broker.PendingRequest("start_browser")))[0])

    def _send_request(self, action: str, blob: bytes = b"") -> broker.PendingRequest:
        return broker.PendingRequest({"browser": {"handle": self._handle, "action": action}}, blob)

    def send(self, line: bytes) -> None:
        """Sends `line` at once, or queues it if earlier messages are still on their way."""
        self._unsent.append(line)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._keep_sending(self._send_batch()))

    def _send_batch(self) -> broker.PendingRequest:
        batch = [self._unsent.popleft()]
        size = len(batch[0])
        while (
            self._unsent
            and len(batch) < _MAX_BATCH_LINES
            and (size := size + 1 + len(self._unsent[0])) <= MAX_BATCH_BYTES
        ):
            batch.append(self._unsent.popleft())
        return self._send_request("send", b"\n".join(batch))

    async def _keep_sending(self, request: broker.PendingRequest) -> None:
        try:
            await _await_answer(request)
            while self._unsent:
                await _await_answer(self._send_batch())
        except DriverLost:
            # `receive` then fails too, which is how the transport learns of the loss.
            self.close()

    async def receive(self) -> Message:
        """Returns the driver's next message. A note from the server goes to the call's reply instead."""
        while True:
            while not self._received_lines:
                *line_ends, rest = (await _await_answer(self._send_request("receive")))[1].split(b"\n")
                for line_end in line_ends:
                    self._received_lines.append(b"".join([*self._partial_line, line_end]))
                    self._partial_line.clear()
                self._partial_line.append(rest)
            message: Message = json.loads(self._received_lines.popleft())
            if "note" not in message:
                return message
            host.note(message["note"])

    def close(self) -> None:
        self._unsent.clear()
        self._send_request("close")
