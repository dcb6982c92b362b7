"""Files on behalf of `read_file` and `write_file`, and the note on those that a call wrote."""

import contextlib
import json
import os
import stat

from . import host

_MOST_NAMED = 12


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
        host.note(f"Files written: {', '.join(names[:_MOST_NAMED])}{more}")
