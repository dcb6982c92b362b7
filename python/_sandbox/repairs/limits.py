"""Limits of Pyodide's builds, whose own errors do not name the cause (docs/python.md)."""

import errno
import os
import pathlib
import re
from typing import Any, NoReturn

from .. import builtin, host

_PICKLE = (
    "If this object came from a pickle: one made on a 64-bit machine may hold indices that this 32-bit Python cannot "
    "take. Fit or build it again here, or move its data as CSV, Parquet or .npy."
)
_CODECS = "Pillow here has no JPEG 2000, AVIF, colour management or complex text layout. PNG, JPEG, WebP and GIF work."
_STALE = (
    "Since that file was opened, something else has changed it, or it has lost its lock in a fork, a rollback or a "
    "resume. Open it again."
)
_FONTS = 'The fonts here are in /usr/share/fonts/truetype/dejavu: use ImageFont.truetype("DejaVuSans.ttf", size).'

# By a pattern that matches from the start of "module.Class: message".
_NOTES = {
    r"builtins\.ValueError: Buffer dtype mismatch, expected '[^']*intp_t' but got 'long long'": _PICKLE,
    r"builtins\.ValueError: \w+ array from the pickle has an incompatible dtype": _PICKLE,
    r"builtins\.OSError: (en|de)coder jpeg2k not available": _CODECS,
    r"builtins\.(ValueError: unknown file extension: \.avif|KeyError: '(AVIF'|.*without libraqm))": _CODECS,
    r"builtins\.ImportError: cannot import name '_imagingcms'": _CODECS,
    r"builtins\.OSError: cannot open resource": _FONTS,
    rf"builtins\.OSError: \[Errno {errno.ESTALE}\]": _STALE,
}


def advise(error: BaseException) -> None:
    """Notes the limit behind an exception, or behind one that a library has wrapped in its own."""
    cause: BaseException | None = error
    seen = set()
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        text = f"{type(cause).__module__}.{type(cause).__name__}: {cause}"
        for pattern, note in _NOTES.items():
            if re.match(pattern, text):
                host.note(note)
        cause = cause.__cause__ or cause.__context__


def link(src: Any, dst: Any, **_: object) -> NoReturn:
    """There are no hard links. The error's number is that of a desktop's file system without them."""
    reason = "there are no hard links here; use shutil.copy2, or os.symlink outside mounts"
    raise OSError(errno.EPERM, reason, os.fspath(src), None, os.fspath(dst))


def install() -> None:
    builtin.provide(os, link=link)
    path_class: Any = pathlib.Path
    path_class.hardlink_to = lambda self, target: os.link(target, self)
