"""Gives numpy's names for integer types the meanings that they have on a 64-bit desktop.

Two C types have 32 bits here. `np.int32` is C's `int` (`np.intc`) in the user's code, and wraps. In libraries it is C's
`long`, which is also `intp` and is checked for overflow. This file also makes the two classes look alike.
"""

import ctypes
import sys
from typing import Any

import numpy as np

from ..numpy_abi import pointer
from .patching import set_type_attribute

# The positions, in pointers, of ob_type in an object, and of tp_mro in a type.
_TYPE, _MRO = 1, 43
# The original `np.long`, taken before arrays.py adapts that name. Libraries know this class as `np.int32`.
_LONG = np.long
_DEFAULTS = {"int": np.int64, "int_": np.int64, "uint": np.uint64}
# The method resolution order that replaces each class's own. This table keeps the tuples alive.
_RESOLUTION_ORDERS = {cls: (cls, *other.__mro__) for cls, other in [(np.intc, np.long), (np.long, np.intc)]}


def rename_defaults(numpy: Any) -> None:
    """Makes `int`, `int_` and `uint` name 64-bit types throughout numpy."""
    modules = [vars(module) for name, module in sys.modules.items() if name.partition(".")[0] == "numpy"]
    for name, cls in _DEFAULTS.items():
        before = numpy.sctypeDict[name]
        for namespace in [*modules, numpy.sctypeDict, numpy._core._type_aliases.allTypes]:
            if namespace.get(name) is before:
                namespace[name] = cls
    # These are the types that `repr` does not name.
    implied = numpy._core.arrayprint._typelessdata
    implied[implied.index(numpy.long)] = numpy.int64
    # `genfromtxt` tries these types in turn, and int64 is the next.
    guesses = numpy.lib._iotools.StringConverter._mapper
    guesses[:] = [guess for guess in guesses if guess[0] is not numpy.long]
    # pandas casts to each of these in turn to find the narrowest that fits, and `long` would raise.
    numpy.typecodes["Integer"] = "bhiq"


def equate_int32_classes(_numpy: Any) -> None:
    """Makes each of the two int32 classes a subclass of the other, so that `issubdtype` takes each for the other."""
    for cls, order in _RESOLUTION_ORDERS.items():
        field = pointer(id(cls), _MRO)
        assert field.value == id(cls.__mro__)
        field.value = id(order)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


class _Int32Class(type):
    """The metaclass of the user's `np.int32`, whose `__qualname__` stays "intc" because pickle finds it by that."""

    # This class's own `__module__` would hide that of its instances.
    __module__ = vars(type)["__module__"]

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        return "int32" if cls is np.intc else str(vars(type)["__name__"].__get__(cls))

    def __repr__(cls) -> str:
        return repr(_LONG) if cls is np.intc else super().__repr__()

    def __eq__(cls, other: object) -> bool:
        return True if cls is np.intc and other is _LONG else NotImplemented

    # numpy's tables must still tell the two classes apart.
    __hash__ = type.__hash__


def rename_intc_class(_numpy: Any) -> None:
    """Makes the user's `np.int32` print as the libraries' does, and equal it."""
    pointer(id(np.intc), _TYPE).value = id(_Int32Class)


def hash_as_int(_numpy: Any) -> None:
    """Makes C's `int` scalars hash as Python's `int` does.

    numpy uses the value as the hash, which in WebAssembly agrees with Python only below 2**31 - 1.
    """
    for cls in (np.intc, np.uintc):
        set_type_attribute(cls, "__hash__", _hash_of_value)


def _hash_of_value(scalar: Any) -> int:
    return hash(int(scalar))
