"""There are no processes. Starting a program explains that, and `multiprocessing` runs on threads."""

import asyncio
import errno
import importlib
import os
import subprocess
import sys
import types
from typing import Any, NoReturn

from .. import hooks

NO_PROCESSES = (
    "this sandbox cannot start programs or a shell. Do the work in Python (os, shutil, pathlib, zipfile), "
    "and install packages with %pip install NAME"
)


def _refuse(*_: object, **__: object) -> NoReturn:
    raise OSError(errno.ENOTSUP, NO_PROCESSES)


def _on_threads(part: str) -> hooks.Hook:
    return lambda module: getattr(importlib.import_module(f"{__package__}.pools"), part)(module)


def install() -> None:
    popen: Any = subprocess.Popen
    loop: Any = asyncio.BaseEventLoop
    popen.__init__ = loop.subprocess_exec = loop.subprocess_shell = _refuse
    vars(os).update(system=_refuse, fork=_refuse, execv=_refuse, execve=_refuse)
    sys.modules["_multiprocessing"] = types.ModuleType("_multiprocessing")
    hooks.after_import("multiprocessing")(_on_threads("adapt_multiprocessing"))
    hooks.after_import("concurrent.futures.process")(_on_threads("adapt_executor"))
