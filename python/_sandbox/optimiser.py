"""Holds back V8's optimiser while it would cost more than it saves: in a session that has done little, and in
imports of packages.

It blocks, for a fifth of a second on CPython's main loop alone. See src/guest/optimiser.rs.
"""

import opcode
import time
from types import CodeType

from . import host, importing

_LOOP = opcode.opmap["JUMP_BACKWARD"]
# The seconds of processor time that a session uses before it is worth stopping to optimise.
_WORTHWHILE = 0.1

_has_started = False
_is_paused = False
# The processor's clock when this process first ran a user's code.
_first_code_at: float | None = None


def enter_process() -> None:
    """What V8 has optimised belongs to the process, and not to an image."""
    global _has_started, _is_paused, _first_code_at
    _has_started, _is_paused, _first_code_at = host.js.hasOptimised(), False, None


def start() -> None:
    """A loop that is running stays on its slow code, so this has CPython's own optimised ahead."""
    global _has_started
    if not _has_started:
        _has_started = True
        host.js.optimise(True)
        for _ in range(5000):
            pass


def before_code() -> None:
    global _first_code_at
    if _first_code_at is None:
        _first_code_at = time.process_time()


def between_tasks() -> None:
    resume()
    if not _has_started and _first_code_at is not None and time.process_time() - _first_code_at > _WORTHWHILE:
        start()


def prepare_for(code: CodeType) -> None:
    if not _has_started and (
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
