"""Requests to the broker, the part of the server that gives a guest process its files, network and packages.

src/wire/request.rs defines the requests. While one thread waits for an answer, the other threads run.
"""

import errno
import json
from typing import Any

from pyodide.ffi import to_js

from . import fibers, host


class PendingRequest:
    """A request that has been sent. Dropping this object discards the answer."""

    def __init__(self, message: object, blob: bytes = b"") -> None:
        self._request_id = host.js.ask(json.dumps(message), *([to_js(blob)] if blob else []))

    def __del__(self) -> None:
        host.js.forget(getattr(self, "_request_id", 0))

    def is_answered(self) -> bool:
        """Returns whether the answer has come. If it has not, the calling fiber is woken when it comes."""
        return host.js.answerTo(self._request_id, fibers.current) is not None

    def result(self) -> tuple[Any, bytes]:
        """Waits for the answer, and returns its value and blob. Raises `OSError` on a failure or refusal."""
        while (frame := host.js.answerTo(self._request_id, fibers.current)) is None:
            fibers.park()
        answer = json.loads(frame.header)
        if "code" in answer:
            raise OSError(getattr(errno, answer["code"], errno.EIO), answer["message"])
        return answer["value"], frame.blob.to_bytes()


def request(message: object, blob: bytes = b"") -> tuple[Any, bytes]:
    """Sends a request, waits, and returns the answer's value and blob. Raises `OSError` on a failure or refusal."""
    return PendingRequest(message, blob).result()
