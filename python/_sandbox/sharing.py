"""Keeps a call from writing to the pages that a session shares with its template and its checkpoint.

The first write to such a page copies it, and that is the largest part of what a checkpoint costs.
"""

import gc
import types

from pyodide.ffi import to_js

from . import host

# Using one of these changes nothing in it but its count of references, and none has a finaliser.
_LASTING = (
    str,
    type,
    types.BuiltinFunctionType,
    types.CodeType,
    types.FunctionType,
    types.MethodDescriptorType,
    types.ModuleType,
)


def freeze() -> None:
    """A collection would write to every object, and small allocations would fill the gaps between them."""
    gc.collect()
    gc.freeze()
    host.js.fillGaps()


def immortalise() -> None:
    """Has CPython stop counting references to the code of a Python that has just started."""
    gc.collect()
    found: dict[int, object] = {}
    waiting = gc.get_objects()
    while waiting:
        if id(item := waiting.pop()) not in found and item is not found:
            found[id(item)] = item
            waiting += item.co_consts if isinstance(item, types.CodeType) else gc.get_referents(item)
    host.js.immortalise(to_js([address for address, item in found.items() if issubclass(type(item), _LASTING)]))
    found.clear()
