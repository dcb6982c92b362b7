"""The ways in which a call to numpy is made to give the integers that it would give on a desktop."""

import os
import warnings
from typing import Any

import numpy as np

from ... import host
from .patching import Function, Rule

INT32, INT64, UINT64 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint64)

# Taken before they are adapted.
_ARRAY, _SCALAR, _asarray, _astype = np.ndarray, np.generic, np.asarray, np.ndarray.astype
_WIDE_NAMES = dict.fromkeys(["int", "int_", "long", "l"], INT64) | dict.fromkeys(["uint", "ulong", "L"], UINT64)
_NARROW_NAMES = {"int32", "intc", "intp", "i", "i4", "<i4", "=i4", "p", "n"}
_SEQUENCES = (list, tuple, range)
_LITERALS = {int, *_SEQUENCES}
_PLAIN_RESULTS = {np.ndarray, np.float64, np.int64}
_PYTHON_VALUES = {int, float, bool, range, type(None)}


def desktop_dtype(dtype: Any) -> Any:
    """Spells out a dtype whose width depends on the platform."""
    if dtype is int:
        return INT64
    if type(dtype) is str:
        return _WIDE_NAMES.get(dtype, dtype)
    if type(dtype) is list:
        return [(f[0], desktop_dtype(f[1]), *f[2:]) if type(f) is tuple and len(f) > 1 else f for f in dtype]
    return dtype


def accumulator(dtype: Any) -> Any:
    """The type in which a desktop sums `dtype`, or None if that is the same here."""
    if dtype.kind in "biu" and dtype.itemsize < 8:
        return UINT64 if dtype.kind == "u" else INT64
    return None


def widen(result: Any) -> Any:
    if isinstance(result, _ARRAY):
        return _astype(result, INT64) if result.dtype == INT32 else result
    if isinstance(result, _SCALAR):
        return np.int64(result) if result.dtype == INT32 else result
    if type(result) is list:
        return list(map(widen, result))
    if isinstance(result, tuple):
        return getattr(result, "_make", tuple)(map(widen, result))
    return result


def _may_be_narrow(value: Any) -> bool:
    """Whether an argument could account for a 32-bit result. A long sequence is judged by its first items."""
    if type(value) in _PYTHON_VALUES:
        return False
    if isinstance(value, (list, tuple)):
        return bool(value) and type(value[0]) is not int and all(map(_may_be_narrow, value[:8]))
    if isinstance(value, str):
        return value in _NARROW_NAMES
    if isinstance(value, (slice, os.PathLike)):
        return False
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype):
        return dtype.kind == "V" or (dtype.kind in "iu" and dtype.itemsize < 8)
    return getattr(dtype, "kind", "i") in "iu"


def typed(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`int`, as a dtype, has 64 bits."""
    if "dtype" in kwargs:
        kwargs["dtype"] = desktop_dtype(kwargs["dtype"])
    else:
        for arg in args:
            if arg is int:
                return function(*[INT64 if arg is int else arg for arg in args], **kwargs)
    return function(*args, **kwargs)


def naming_types(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a function whose every argument may be a dtype."""
    return typed(function, tuple(map(desktop_dtype, args)), kwargs)


def building(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A result has 32 bits only if an argument had, or asked for them."""
    result = typed(function, args, kwargs)
    if type(result) in _PLAIN_RESULTS and result.itemsize != 4:
        return result
    if any(map(_may_be_narrow, args)) or any(map(_may_be_narrow, kwargs.values())):
        return result
    return widen(result)


def counting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Positions and counts have 64 bits, whatever they are of."""
    result = function(*args, **kwargs)
    return result if "out" in kwargs else widen(result)


def _operand(value: Any) -> Any:
    return building(_asarray, (value,), {}) if type(value) in _SEQUENCES else value


def computing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The first two arguments, if they are Python's integers, are widened before any arithmetic."""
    if len(args) == 2 and type(args[0]) is type(args[1]) is _ARRAY:
        return function(*args, **kwargs)
    if args and type(args[0]) is int:
        args = (_operand([args[0]])[0], *args[1:])
    return building(function, (*map(_operand, args[:2]), *args[2:]), kwargs)


def measuring(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The same, for the first argument alone."""
    return building(function, (*map(_operand, args[:1]), *args[1:]), kwargs)


def elementwise(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A ufunc's operands have 64 bits, if none of them is numpy's."""
    if args and _LITERALS.issuperset(map(type, args)) and not kwargs:
        args = tuple(building(_asarray, (arg,), {}) for arg in args)
    return function(*args, **kwargs)


def contracting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `einsum`, whose own loops nothing watches. In its form without a string, some lists are of subscripts."""
    if args and isinstance(args[0], str):
        args = tuple(map(_operand, args))
    result = typed(function, args, kwargs)
    is_narrow = getattr(result, "dtype", None) == INT32 and "out" not in kwargs
    if is_narrow and (result != function(*args, **{**kwargs, "dtype": INT64})).any():
        host.js.noteOverflow("einsum")
    return result


def ranging(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`arange` gives at least the default integer, whatever its bounds are."""
    if len(args) < 4 and not kwargs and all(type(arg) is int and abs(arg) < 2**63 for arg in args):
        return function(*args, dtype=INT64)
    result = typed(function, args, kwargs)
    return widen(result) if len(args) < 4 and kwargs.get("dtype") is None else result


def choosing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`where` and `select` would cut Python's integers to 32 bits, if no choice beside them is wider."""
    result = function(*args, **kwargs)
    if isinstance(result, tuple):
        return widen(result)
    if getattr(result, "dtype", None) != INT32:
        return result
    choices = args[1] if len(args) > 1 and function.__name__ == "select" else args[1:]
    if any(map(_may_be_narrow, [*choices, *args[2:], *kwargs.values()])):
        return result
    if function.__name__ == "select" and len(args) > 1:
        return function(args[0], [_asarray(choice, INT64) for choice in choices], *args[2:], **kwargs)
    return function(*args[:1], *[_asarray(choice, INT64) for choice in choices], **kwargs)


def applying(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`apply_along_axis` casts every result to the type of the first."""

    def apply(*row: Any, **keywords: Any) -> Any:
        return building(np.asanyarray, (args[0](*row, **keywords),), {})

    return function(apply, *args[1:], **kwargs) if args else function(**kwargs)


def casting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """WebAssembly turns NaN into 0 and clips what is too large, and has no flag by which numpy would know to warn."""
    result = naming_types(function, args, kwargs)
    if args[0].dtype.kind == "f" and result.dtype.kind in "iu":
        limit = np.float64(2 ** (max(32, 8 * result.itemsize) - (result.dtype.kind == "i")))
        if not (abs(_asarray(args[0])) <= limit).all() and np.geterr()["invalid"] != "ignore":
            warnings.warn("invalid value encountered in cast", RuntimeWarning, stacklevel=1)
    return result


class Summing:
    """A sum or product accumulates in 64 bits, unless it is given a dtype or an output."""

    def __init__(self, dtype_at: int, array_at: int = 0) -> None:
        self._dtype_at, self._array_at = dtype_at, array_at

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        at = self._array_at
        if len(args) == 1 and "dtype" not in kwargs and type(args[0]) is _ARRAY and args[0].itemsize >= 8:
            return function(*args, **kwargs)
        if at < len(args) <= self._dtype_at and kwargs.get("dtype") is None and kwargs.get("out") is None:
            if type(array := args[at]) in (*_SEQUENCES, int, bool):
                args = (*args[:at], array := _asarray(array), *args[at + 1 :])
            if isinstance(array, (_ARRAY, _SCALAR)) and (dtype := accumulator(array.dtype)) is not None:
                kwargs["dtype"] = dtype
            return function(*args, **kwargs)
        return typed(function, args, kwargs)


def summing_ufunc(dtype_at: int) -> Rule:
    """For a method that every ufunc has, though only `add` and `multiply` widen in it."""
    summing = Summing(dtype_at, array_at=1)

    def rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args[0] is np.add or args[0] is np.multiply:
            return summing(function, args, kwargs)
        return typed(function, (args[0], *map(_operand, args[1:2]), *args[2:]), kwargs)

    return rule


def widening(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a library's own total of its first argument."""
    dtype = accumulator(args[0].dtype) if isinstance(args[0], _ARRAY) else None
    return function(args[0] if dtype is None else args[0].astype(dtype), *args[1:], **kwargs)
