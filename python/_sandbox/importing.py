"""Keeps an interrupt out of the import of a library.

A package that is left half imported cannot be imported again: numpy's compiled core refuses to load twice, and a pure
package's submodules stay tied to a parent that is gone. So the interrupt waits for the import's end. The server
allows for that, up to a limit (src/session/supervision.rs).
"""

import importlib
from collections.abc import Callable
from typing import Any

from . import fibers, host

_bootstrap: Any = vars(importlib)["_bootstrap"]
# What to do when the import of each of these modules ends.
_endings: dict[str, list[Callable[[], object]]] = {}


def at_end_of(name: str, action: Callable[[], object]) -> bool:
    """False if that module is not being imported: `runpy`, for one, loads code without importing it."""
    lock = _bootstrap._module_locks.get(name, lambda: None)()
    if lock is None or lock.owner != fibers.current:
        return False
    _endings.setdefault(name, []).append(action)
    return True


def protect(name: str) -> None:
    """Call this as a library's module is about to run."""
    if fibers.may_be_interrupted() and at_end_of(name, _end_protection):
        fibers.hold_interrupts()
        host.report("importing", active=True)


def _end_protection() -> None:
    host.report("importing", active=False)
    fibers.release_interrupts()


def install() -> None:
    # Each import holds one of these. Wrapping the import itself would add a frame, which `stacklevel` counts.
    manager = _bootstrap._ModuleLockManager
    release = manager.__exit__

    def end_import(self: Any, *failure: object) -> None:
        release(self, *failure)
        if self._name in _endings and not self._lock.count:
            # The first may raise KeyboardInterrupt.
            for action in reversed(_endings.pop(self._name)):
                action()

    manager.__exit__ = end_import
