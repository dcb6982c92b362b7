"""Messages to the server (src/wire/), sent through js/host.js."""

import json
from typing import Any

from pyodide.ffi import to_js

# None while the first image is being made, as there is no broker to ask for anything then.
js: Any = None
# The server's limit, in bytes.
max_memory = 0

_CHUNK = 1 << 20


def report(kind: str, blob: bytes = b"", /, **fields: object) -> None:
    header = json.dumps({"type": kind, **fields})
    if blob:
        js.send(header, to_js(blob))
    else:
        js.send(header)


def output(stream: str, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    for start in range(0, len(data), _CHUNK):
        report("output", data[start : start + _CHUNK], stream=stream)


def note(text: str) -> None:
    """Adds a bracketed remark to the reply."""
    report("note", text=clip(text))


def clip(text: str, length: int = 2000) -> str:
    """Makes text fit a message's header, which must be short and valid Unicode."""
    return text[:length].encode(errors="backslashreplace").decode()
