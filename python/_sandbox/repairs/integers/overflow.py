"""Puts the functions of js/overflow.js in place of some of numpy's C functions."""

import ctypes
import numbers
import operator
from collections.abc import Callable
from typing import Any

from ... import host
from ..numpy_abi import DOT, api, function_of, loop_of, pointer
from . import patching
from .patching import Function, Rule

_UFUNCS = ["add", "subtract", "multiply", "power", "square", "left_shift", "lcm", "matmul"]
# C's `int` and `long`.
_TYPE_CODES = "il"
# The positions, in pointers, of PyArray_PyLongDType in the C API, of scalar_type and dt_slots after a DType's
# PyHeapTypeObject, and of common_dtype in those slots.
_PYTHON_INT, _SCALAR_TYPE, _SLOTS, _COMMON_DTYPE = 355, 2, 5, 3


def _check(name: str, slot: ctypes.c_size_t) -> None:
    slot.value = host.js.checkOverflow(name, slot.value)


def watch(numpy: Any) -> None:
    for name in _UFUNCS:
        ufunc = getattr(numpy, name)
        for signature in ufunc.types:
            if signature[0] in _TYPE_CODES and signature[-1] in _TYPE_CODES:
                _check(name, loop_of(ufunc, signature))
    for code in _TYPE_CODES.upper():
        _check("sum", loop_of(numpy.add, f"{code}{code}->{code}"))

    for code in _TYPE_CODES:
        _check("dot", function_of(numpy, code, DOT))
        _watch_scalars(numpy.dtype(code).type)
    _promote_booleans(numpy, pointer(api(numpy), _PYTHON_INT).value + type.__basicsize__)


def _promote_booleans(numpy: Any, python_int: int) -> None:
    """Makes `mask * 1` an int64."""
    assert pointer(python_int, _SCALAR_TYPE).value == id(int)
    slot = pointer(pointer(python_int, _SLOTS).value, _COMMON_DTYPE)
    slot.value = host.js.overridePromotion(slot.value, id(numpy.dtypes.BoolDType), id(numpy.dtypes.Int64DType))


def _watch_scalars(kind: type) -> None:
    """numpy warns by itself when scalars overflow, except in these."""

    def checking(name: str, exact: Callable[[int, int], int], reflected: bool) -> Rule:
        def rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            result = function(*args, **kwargs)
            if type(result) is kind and isinstance(args[1], numbers.Integral):
                x, y = map(int, args[1::-1] if reflected else args[:2])
                # Whatever overflows with a larger count does so with 32.
                if y >= 0 and not -(2**31) <= exact(x, min(y, 32)) < 2**31:
                    host.js.noteOverflow(name)
            return result

        return rule

    for name, method, exact in [("power", "pow", operator.pow), ("left_shift", "lshift", operator.lshift)]:
        originals = {special: getattr(kind, special) for special in (f"__{method}__", f"__r{method}__")}
        for reflected, (special, original) in enumerate(originals.items()):
            patching.force(kind, special, patching.under(checking(name, exact, bool(reflected)), original))
