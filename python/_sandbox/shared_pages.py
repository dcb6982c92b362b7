"""Reduces writes to the memory pages that a session shares with the processes related to it by `fork`.

Those are its template (which it was forked from) and its checkpoint (a paused copy to roll back to). The first write to
a shared page copies the page, and that is the largest part of what a checkpoint costs. `main` and `warmup` call this
module.
"""

import gc
import types

from pyodide.ffi import to_js

from . import host

# Using an object of these types changes only its reference count, and none of the types has a finaliser.
_IMMORTAL_TYPES = (
    str,
    type,
    types.BuiltinFunctionType,
    types.CodeType,
    types.FunctionType,
    types.MethodDescriptorType,
    types.ModuleType,
)


def freeze() -> None:
    """Hides all current objects from the garbage collector, and uses up the small free blocks between them.

    Otherwise a collection would write to every object, and small allocations would write to the gaps.
    """
    gc.collect()
    gc.freeze()
    host.js.fillGaps()


def immortalise() -> None:
    """Has CPython stop counting references to the objects of `_IMMORTAL_TYPES` in a Python that has just started."""
    gc.collect()
    found: dict[int, object] = {}
    to_visit = gc.get_objects()
    while to_visit:
        if id(item := to_visit.pop()) not in found and item is not found:
            found[id(item)] = item
            to_visit += item.co_consts if isinstance(item, types.CodeType) else gc.get_referents(item)
    host.js.immortalise(to_js([address for address, item in found.items() if issubclass(type(item), _IMMORTAL_TYPES)]))
    found.clear()
