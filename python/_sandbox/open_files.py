"""Writes out the buffers of files that code has left open.

A checkpoint copies Python's buffers, and a mount is not copied. Text that waited in a buffer would be written once by
each copy, or long after the user had replaced the file. So no call ends with such text.
"""

import contextlib
import gc
import io
import weakref
from typing import Any

from . import host

# Text goes into a binary buffer, and only then out.
_KINDS = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)

# What `writable_descriptors` gave after the last flush, and the file objects that were found for those descriptors.
_known: set[tuple[int, int, int]] = set()
_found: list[weakref.ref[Any]] = []


def _buffered_files() -> list[Any]:
    """In the order in which they must be flushed."""
    # `isinstance` would run the code of objects that pose as others.
    files = [thing for thing in gc.get_objects() if issubclass(type(thing), _KINDS)]
    return sorted(files, key=lambda file: not issubclass(type(file), io.TextIOWrapper))


def _descriptor_of(file: Any) -> int | None:
    """None if it is closed, or writes to something other than a descriptor, such as a compressor."""
    with contextlib.suppress(Exception):
        binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
        raw = getattr(binary, "raw", binary)
        return raw.fileno() if isinstance(raw, io.FileIO) else None
    return None


def writable_descriptors() -> set[tuple[int, int, int]]:
    """See `writableHandles` in js/fs/mounts.js."""
    listed = host.js.writableHandles()
    return set() if listed is None else set(map(tuple, listed.to_py()))


def flush_mounted() -> None:
    """Flushes the files of mounts. Searching the heap is slow, so it is done only if a file object may be new."""
    global _known, _found
    if not (writable := writable_descriptors()):
        return
    if not writable <= _known:
        descriptors = {descriptor for descriptor, *_ in writable}
        _found = [weakref.ref(file) for file in _buffered_files() if _descriptor_of(file) in descriptors]
    for file in (reference() for reference in _found):
        if file is not None and _descriptor_of(file) is not None:
            try:
                file.flush()
            except Exception as error:
                host.note(f"The open file {getattr(file, 'name', '')} has text that could not be written: {error}.")
    _known = writable_descriptors()


def flush_all() -> None:
    for file in _buffered_files():
        with contextlib.suppress(Exception):
            file.flush()
