"""Requests to the server. A thread that waits for one lets the others go on."""

import errno
import json
from typing import Any

from pyodide.ffi import to_js

from . import fibers, host


class Pending:
    """A request that has been sent. Dropping it drops the answer."""

    def __init__(self, message: object, blob: bytes = b"") -> None:
        self._number = host.js.ask(json.dumps(message), *([to_js(blob)] if blob else []))

    def __del__(self) -> None:
        host.js.forget(getattr(self, "_number", 0))

    def is_answered(self) -> bool:
        """If not, the calling fiber is woken when it is."""
        return host.js.answerTo(self._number, fibers.current) is not None

    def result(self) -> tuple[Any, bytes]:
        """Waits for the answer's value and blob. A refusal is an OSError."""
        while (frame := host.js.answerTo(self._number, fibers.current)) is None:
            fibers.park()
        answer = json.loads(frame.header)
        if "code" in answer:
            raise OSError(getattr(errno, answer["code"], errno.EIO), answer["message"])
        return answer["value"], frame.blob.to_bytes()


def request(message: object, blob: bytes = b"") -> tuple[Any, bytes]:
    return Pending(message, blob).result()
