"""Defers an interrupt until the import of a library has ended. packages/bytecode.py calls this at each such import.

A package that is left half imported cannot be imported again: numpy's compiled core refuses to load twice, and a pure
package's submodules stay tied to a parent that is gone. The server allows for the delay, up to a limit
(src/session/exec/supervision.rs).
"""

import importlib
from collections.abc import Callable
from typing import Any

from . import fibers, host

_bootstrap: Any = vars(importlib)["_bootstrap"]
# By module name: the functions to call when the module's current import ends.
_actions_after_import: dict[str, list[Callable[[], object]]] = {}


def run_after_import(name: str, action: Callable[[], object]) -> bool:
    """Schedules `action` for the end of the calling fiber's import of the module `name`.

    Returns `False`, and schedules nothing, if there is no such import: `runpy`, for one, loads code without importing.
    """
    lock = _bootstrap._module_locks.get(name, lambda: None)()
    if lock is None or lock.owner != fibers.current:
        return False
    _actions_after_import.setdefault(name, []).append(action)
    return True


def defer_interrupts_during(name: str) -> None:
    """Defers interrupts until the import of `name` ends. Call this just before a library's module runs."""
    if fibers.may_be_interrupted() and run_after_import(name, _stop_deferring_interrupts):
        fibers.hold_interrupts()
        host.report("importing", active=True)


def _stop_deferring_interrupts() -> None:
    host.report("importing", active=False)
    fibers.release_interrupts()


def install() -> None:
    # Each import holds a lock manager. Wrapping the import itself would add a frame, which `stacklevel` counts.
    manager = _bootstrap._ModuleLockManager
    release = manager.__exit__

    def end_import(self: Any, *failure: object) -> None:
        release(self, *failure)
        if self._name in _actions_after_import and not self._lock.count:
            # The action that was added first runs last, as it may raise `KeyboardInterrupt`.
            for action in reversed(_actions_after_import.pop(self._name)):
                action()

    manager.__exit__ = end_import
