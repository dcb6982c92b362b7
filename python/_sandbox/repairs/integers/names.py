"""Gives numpy's names for integer types the meanings that they have on a desktop."""

import ctypes
import sys
from typing import Any

import numpy as np

from ..numpy_abi import pointer

# The position, in pointers, of tp_mro in a type.
_MRO = 43
_DEFAULTS = {"int": np.int64, "int_": np.int64, "uint": np.uint64}
# By class, the order that is put in place of its own. This keeps the tuples alive.
_RESOLUTION_ORDERS = {kind: (kind, *other.__mro__) for kind, other in [(np.intc, np.long), (np.long, np.intc)]}


def rename_defaults(numpy: Any) -> None:
    modules = [vars(module) for name, module in sys.modules.items() if name.partition(".")[0] == "numpy"]
    for name, kind in _DEFAULTS.items():
        before = numpy.sctypeDict[name]
        for namespace in [*modules, numpy.sctypeDict, numpy._core._type_aliases.allTypes]:
            if namespace.get(name) is before:
                namespace[name] = kind
    # These are the types that `repr` does not name.
    implied = numpy._core.arrayprint._typelessdata
    implied[implied.index(numpy.long)] = numpy.int64
    # `genfromtxt` tries these types in turn, and int64 is the next.
    guesses = numpy.lib._iotools.StringConverter._mapper
    guesses[:] = [guess for guess in guesses if guess[0] is not numpy.long]
    # pandas casts to each of these in turn to find the narrowest that fits, and `long` would raise.
    numpy.typecodes["Integer"] = "bhiq"


def equate_int32_classes(_numpy: Any) -> None:
    """`np.int32` is C's `int` in the user's code and `long` in libraries. `issubdtype` must take each for the other."""
    for kind, order in _RESOLUTION_ORDERS.items():
        field = pointer(id(kind), _MRO)
        assert field.value == id(kind.__mro__)
        field.value = id(order)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
