"""Files on behalf of the server: `read_file`, `write_file`, long output, and the note on those that a call wrote."""

import contextlib
import itertools
import json
import os
import stat

from . import host

_MOST_NAMED = 12
# Hidden, so that it is not among the files that the user's code lists.
_OUTPUTS = "/home/pyodide/.output"
_MOST_OUTPUTS = 4
_output_numbers = itertools.count(1)


def read(path: str, offset: int, limit: int) -> None:
    if os.path.isdir(path):
        listing = [
            (entry.name, None if entry.is_dir() else entry.stat(follow_symlinks=False).st_size)
            for entry in os.scandir(path)
        ]
        host.report("payload", json.dumps(listing).encode(), size=None)
        return
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(min(offset, size))
        host.report("payload", file.read(min(limit, size)), size=size)


def write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(content)
    host.js.takeWritten()


def keep_output(text: bytes) -> None:
    """Only the last few are kept, as the working folder is in the session's memory."""
    number = next(_output_numbers)
    with contextlib.suppress(OSError):
        os.remove(f"{_OUTPUTS}/{number - _MOST_OUTPUTS}.txt")
    write(path := f"{_OUTPUTS}/{number}.txt", text)
    host.report("payload", path.encode(), size=None)


def note_written() -> None:
    if (paths := host.js.takeWritten()) is None:
        return
    names = []
    for path in json.loads(paths):
        with contextlib.suppress(OSError):
            # Libraries keep their caches in hidden folders.
            if stat.S_ISREG((info := os.stat(path)).st_mode) and "/." not in os.path.dirname(path):
                names.append(f"{path.removeprefix(os.getcwd() + '/')} ({info.st_size:,} bytes)")
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        host.report("files_written", text=host.clip(f"Files written: {', '.join(names[:_MOST_NAMED])}{more}"))
