"""Rules: wrappers that make the user's call to numpy give the integer types that it would on a 64-bit desktop.

A rule takes the original function and a call's arguments, and makes the call. arrays.py, draws.py and tables.py assign
the rules to functions.

A rule must take every call that the original takes. So it finds arguments through `Call`, changes only those that it
understands, and never replaces a result that the caller asked for by `dtype` or `out`.

A user's pickle of a function such as `np.sum` holds the name of its rule (`patching.Variant`). So `typed`,
`NamingTypes` with its `_places`, `counting`, `listing` and `ranging` must keep their names.
"""

from typing import Any

import numpy as np

from .calls import Call
from .patching import Function
from .widths import INT64, desktop_dtype, widen

# The originals, taken before arrays.py adapts them.
_ARRAY, _SCALAR, _asarray, _astype = np.ndarray, np.generic, np.asarray, np.ndarray.astype
# The Python types of the dtype arguments that `desktop_dtype` may change.
_DTYPE_SPEC_TYPES = {str, list, tuple, dict}


def typed(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for a function with a `dtype` parameter: a dtype such as "l" or "intp" gets 64 bits."""
    if not kwargs and (len(args) < 2 or (len(args) == 2 and type(args[1]) not in _DTYPE_SPEC_TYPES)):
        return function(*args)
    call = Call(function, args, kwargs)
    call.change("dtype", desktop_dtype)
    return call.invoke()


class NamingTypes:
    """The rule for a function whose arguments at the given positions are dtypes."""

    def __init__(self, *positions: int) -> None:
        self._places = positions

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(function, args, kwargs)
        for position in self._places:
            call.change(position, desktop_dtype)
        return call.invoke()


def counting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for a function that returns indices or counts: they get 64 bits, whatever the input's type."""
    call = Call(function, args, kwargs)
    return widen(call.invoke()) if call.get("out") is None else call.invoke()


def listing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for `unique` and `intersect1d`: the indices and counts that may follow the values get 64 bits."""
    result = function(*args, **kwargs)
    if not isinstance(result, tuple):
        return result
    return getattr(result, "_make", tuple)([result[0], *map(widen, result[1:])])


def ranging(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for `arange`: as `typed`, but the signature of `arange` does not give the position of its dtype."""
    if len(args) > 3:
        return function(*args[:3], desktop_dtype(args[3]), *args[4:], **kwargs)
    return typed(function, args, kwargs) if "dtype" in kwargs else function(*args, **kwargs)


def warn_on_lossy_cast(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for `astype`: as `typed`, and reports a value that a cast to float16 or uint64 loses.

    Those casts set no floating-point flag, so a dummy cast that does set the flag is made in their place.
    """
    result = typed(function, args, kwargs)
    source = args[0]
    if source.dtype.kind == "f" and isinstance(result, (_ARRAY, _SCALAR)):
        if result.dtype.char == "e" and (np.isinf(_asarray(result)) != np.isinf(_asarray(source))).any():
            _astype(_asarray(1e300), np.float32)
        elif result.dtype.char == "Q" and not (_asarray(source) > -np.inf).all():
            _astype(_asarray(np.nan), INT64)
    return result
