"""Requests to the server. The thread that makes one waits, and the others go on."""

import errno
import json
from typing import Any

from pyodide.ffi import to_js

from . import fibers, host


def request(message: object, blob: bytes = b"") -> tuple[Any, bytes]:
    """Returns the answer's value and blob. A refusal is an OSError."""
    number = host.js.ask(fibers.current, json.dumps(message), *([to_js(blob)] if blob else []))
    try:
        while (frame := host.js.answerTo(number)) is None:
            fibers.park()
    finally:
        host.js.forget(number)
    answer = json.loads(frame.header)
    if "code" in answer:
        raise OSError(getattr(errno, answer["code"], errno.EIO), answer["message"])
    return answer["value"], frame.blob.to_bytes()
