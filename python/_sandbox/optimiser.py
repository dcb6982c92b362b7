"""Holds back V8's optimiser while it would cost more than it saves: until the first reply, and in imports of packages.

It blocks, for a fifth of a second on CPython's main loop alone. See src/guest/optimiser.rs.
"""

import functools
import opcode
from types import CodeType

from . import host, importing

_LOOP = opcode.opmap["JUMP_BACKWARD"]
_is_paused = False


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
    global _is_paused
    if not _is_paused and importing.at_end_of(name, resume):
        _is_paused = True
        host.js.optimise(False)


def resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        host.js.optimise(True)
