"""Holds back V8's optimiser while it would cost more than it saves: until the first reply, and in imports of packages.

It blocks, for a fifth of a second on CPython's main loop alone. See src/worker/optimiser.rs.
"""

import functools
import importlib
import opcode
from types import CodeType
from typing import Any

from . import host

_LOOP = opcode.opmap["JUMP_BACKWARD"]
# The package whose import is being waited out.
_importing: str | None = None


@functools.cache
def start() -> None:
    """A loop that is running stays on its slow code, so this has CPython's own optimised ahead."""
    host.js.optimise(True)
    for _ in range(5000):
        pass


def prepare_for(code: CodeType) -> None:
    if not start.cache_info().currsize and (
        _LOOP in code.co_code[::2] or any(isinstance(constant, CodeType) for constant in code.co_consts)
    ):
        start()


def pause_for_import(name: str) -> None:
    global _importing
    if _importing is None:
        _importing = name
        host.js.optimise(False)


def resume() -> None:
    global _importing
    if _importing is not None:
        _importing = None
        host.js.optimise(True)


def install() -> None:
    # Each import holds one of these. Wrapping the import itself would add a frame, which `stacklevel` counts.
    manager: Any = vars(importlib)["_bootstrap"]._ModuleLockManager
    release = manager.__exit__

    def end_import(self: Any, *failure: object) -> None:
        release(self, *failure)
        if self._name == _importing and not self._lock.count:
            resume()

    manager.__exit__ = end_import
