"""Sends reports (messages from this guest process to the server, defined in src/wire/) through js/host.js.

The whole package also reaches JavaScript through this module's `js`.
"""

import json
from typing import Any

from pyodide.ffi import to_js

# The members of the object that `createHost` in js/host.js returns. This is `None` during most of `main.prepare`, which
# sets up the first image: there is no broker (the server's handler of requests) to ask for anything then.
js: Any = None
# The server's limit on the session's memory, in bytes.
max_memory = 0

_OUTPUT_CHUNK_BYTES = 1 << 20


def report(kind: str, blob: bytes = b"", /, **fields: object) -> None:
    """Sends a report of type `kind`. `fields` go in the report's JSON header, and `blob` is its binary body."""
    header = json.dumps({"type": kind, **fields})
    if blob:
        js.send(header, to_js(blob))
    else:
        js.send(header)


def output(stream: str, text: str) -> None:
    """Sends `text` as output of the current call. `stream` is a name such as "stderr", "value" or "traceback"."""
    data = text.encode(errors="backslashreplace")
    for start in range(0, len(data), _OUTPUT_CHUNK_BYTES):
        report("output", data[start : start + _OUTPUT_CHUNK_BYTES], stream=stream)


def note(text: str) -> None:
    """Adds a bracketed remark to the reply of the current call."""
    report("note", text=clip(text))


def clip(text: str, length: int = 2000) -> str:
    """Returns `text` made fit for a report's header, which must be short and valid Unicode."""
    return text[:length].encode(errors="backslashreplace").decode()
