"""Keeps V8's optimising compiler off while it would cost more than it saves.

That is so in a session that has done little, and during the import of a package. The compiler blocks, for a fifth of a
second on CPython's main loop alone. `main`, `cell` and packages/bytecode.py call this module, and
src/guest/optimiser.rs holds the switch.
"""

import opcode
import time
from types import CodeType

from . import host, importing

_LOOP_OPCODE = opcode.opmap["JUMP_BACKWARD"]
# The seconds of processor time that a session uses before it is worth stopping to optimise.
_START_AFTER_CPU_SECONDS = 0.1

_has_started = False
_is_paused = False
# The value of `time.process_time()` when this process first ran a user's code.
_first_code_at: float | None = None


def after_restore() -> None:
    """Resets this module after a restore: V8's optimised code belongs to the process, and is not part of an image."""
    global _has_started, _is_paused, _first_code_at
    _has_started, _is_paused, _first_code_at = host.js.hasOptimised(), False, None


def start() -> None:
    """Turns the optimiser on, and spins briefly so that V8 optimises CPython's main loop ahead of the user's code.

    A loop that is already running stays on its slow code.
    """
    global _has_started
    if not _has_started:
        _has_started = True
        host.js.optimise(True)
        for _ in range(5000):
            pass


def before_code() -> None:
    """Records when this process first runs a user's code."""
    global _first_code_at
    if _first_code_at is None:
        _first_code_at = time.process_time()


def between_tasks() -> None:
    """Ends any pause, and starts the optimiser if the session has used enough processor time."""
    resume()
    if (
        not _has_started
        and _first_code_at is not None
        and time.process_time() - _first_code_at > _START_AFTER_CPU_SECONDS
    ):
        start()


def prepare_for(code: CodeType) -> None:
    """Starts the optimiser if `code` may run for long: if it has a loop, or nested code such as a function."""
    if not _has_started and (
        _LOOP_OPCODE in code.co_code[::2] or any(isinstance(constant, CodeType) for constant in code.co_consts)
    ):
        start()


def pause_for_import(name: str) -> None:
    """Turns the optimiser off until the import of the module `name` ends."""
    global _is_paused
    if not _is_paused and importing.run_after_import(name, resume):
        _is_paused = True
        host.js.optimise(False)


def resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        host.js.optimise(True)
