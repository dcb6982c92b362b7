"""The ways in which the user's call to numpy is made to give the types that it would give on a desktop.

A rule must take every call that the original takes. So it finds arguments through `Call`, changes only those that it
understands, and never replaces a result that the caller asked for by `dtype` or `out`.
"""

from typing import Any

import numpy as np

from .calls import Call
from .patching import Function
from .widths import INT64, desktop_dtype, widen

# Taken before they are adapted.
_ARRAY, _SCALAR, _asarray, _astype = np.ndarray, np.generic, np.asarray, np.ndarray.astype
# The types of the dtypes that `desktop_dtype` may change.
_SPELLINGS = {str, list, tuple, dict}


def typed(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A dtype such as "l" or "intp" has 64 bits."""
    if not kwargs and (len(args) < 2 or (len(args) == 2 and type(args[1]) not in _SPELLINGS)):
        return function(*args)
    call = Call(function, args, kwargs)
    call.change("dtype", desktop_dtype)
    return call.make()


class NamingTypes:
    """For a function whose arguments at these places are dtypes."""

    def __init__(self, *places: int) -> None:
        self._places = places

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(function, args, kwargs)
        for place in self._places:
            call.change(place, desktop_dtype)
        return call.make()


def counting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Positions and counts have 64 bits, whatever they are of."""
    call = Call(function, args, kwargs)
    return widen(call.make()) if call.get("out") is None else call.make()


def listing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `unique` and `intersect1d`, which give values, and after them perhaps positions and counts."""
    result = function(*args, **kwargs)
    if not isinstance(result, tuple):
        return result
    return getattr(result, "_make", tuple)([result[0], *map(widen, result[1:])])


def ranging(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The signature of `arange` does not give the place of its dtype."""
    if len(args) > 3:
        return function(*args[:3], desktop_dtype(args[3]), *args[4:], **kwargs)
    return typed(function, args, kwargs) if "dtype" in kwargs else function(*args, **kwargs)


def casting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Casts to float16 and uint64 set no flag when they lose a value. Casts that do set one report for them."""
    result = typed(function, args, kwargs)
    source = args[0]
    if source.dtype.kind == "f" and isinstance(result, (_ARRAY, _SCALAR)):
        if result.dtype.char == "e" and (np.isinf(_asarray(result)) != np.isinf(_asarray(source))).any():
            _astype(_asarray(1e300), np.float32)
        elif result.dtype.char == "Q" and not (_asarray(source) > -np.inf).all():
            _astype(_asarray(np.nan), INT64)
    return result
