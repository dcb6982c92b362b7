"""Lets code that wants an array of `intp` (32 bits here) take one of int64, alone or in a list, if the values fit.

Cython and Pythran refuse such an argument before they run the function's body, so the call can be made again with a
narrow copy. extensions.py calls `hook_functions` for each compiled module. Plain C goes through `PyArray_FromArray`
instead, which js/numpy/default_integer_patch.js adapts.
"""

import functools
import itertools
import re
import threading
from collections.abc import Iterator
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from .. import error_hook
from ..numpy_abi import pointer
from .calls import Call
from .patching import Function
from .widths import INT64, INTP

_DTYPE_MISMATCH = re.compile(
    r"Buffer dtype mismatch, expected '[^']*' but got 'long( long)?'$|Invalid call to pythranized"
)
# The positions, in pointers, of vectorcall in a Cython function, and of tp_call in a type.
_VECTORCALL, _TYPE_CALL = 6, 16
# The error does not say which argument was refused, so every subset of this many may be tried.
_MAX_CANDIDATES = 8

# `_retrying.function` is the function that this thread is retrying, whose errors must not start another search.
_retrying = threading.local()
_astype = np.ndarray.astype


def _is_dtype_mismatch(error: Exception, *, frames: int) -> bool:
    """Returns whether the called function itself refused an array's dtype.

    `frames` counts our frames in the traceback.
    """
    traceback = error.__traceback__
    for _ in range(frames):
        traceback = traceback and traceback.tb_next
    return bool(_DTYPE_MISMATCH.match(str(error))) and not (traceback and traceback.tb_next)


def _subsets(keys: list[Any]) -> Iterator[tuple[Any, ...]]:
    """Yields the non-empty subsets, smallest first, so that an argument that may have either width keeps 64 bits."""
    return itertools.chain.from_iterable(itertools.combinations(keys, size + 1) for size in range(len(keys)))


def _is_narrowable(value: Any) -> bool:
    """Returns whether `value` is an int64 array whose values all fit in 32 bits."""
    is_int64 = isinstance(value, np.ndarray) and value.dtype == INT64
    return is_int64 and (value.size == 0 or (value.min() >= -(2**31) and value.max() < 2**31))


def _arrays_of(argument: Any) -> list[Any]:
    """Returns the items of a list or tuple, or else a list of the argument alone."""
    return list(argument) if type(argument) in (list, tuple) else [argument]


def _narrow_copy(argument: Any) -> Any:
    copies = [each.astype(INTP) if _is_narrowable(each) else each for each in _arrays_of(argument)]
    return type(argument)(copies) if type(argument) in (list, tuple) else copies[0]


def _call_with_intp(error: Exception, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Retries a refused call with `intp` copies of some arguments. Returns `error` if every attempt is refused."""
    outer = getattr(_retrying, "function", None)
    if outer is function or not _is_dtype_mismatch(error, frames=0):
        return error
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    copies = {key: _narrow_copy(value) for key, value in given.items() if any(map(_is_narrowable, _arrays_of(value)))}
    for keys in _subsets(list(copies)[:_MAX_CANDIDATES]):
        tried = given | {key: copies[key] for key in keys}
        _retrying.function = function
        try:
            result = function(*map(tried.get, range(len(args))), **{name: tried[name] for name in kwargs})
        except (TypeError, ValueError) as retry_error:
            if _is_dtype_mismatch(retry_error, frames=1):
                continue
            raise
        finally:
            _retrying.function = outer
        for key in keys:
            # The function may have used the argument for its output.
            for array, copy in zip(_arrays_of(given[key]), _arrays_of(copies[key]), strict=False):
                if _is_narrowable(array) and not np.array_equal(array, copy):
                    array[...] = copy
        return result
    return error


def _call_builtin_with_intp(function: Function, error: Exception, _module: Any, *call: Any) -> Any:
    return _call_with_intp(error, function, *call)


def hook_functions(module: Any) -> None:
    """Makes a compiled module's functions retry refused calls. They share a few C functions, so few hooks are made."""
    members = list(vars(module).values())
    members += [each for member in members if isinstance(member, type) for each in vars(member).values()]
    for member in members:
        if type(member).__name__ == "fused_cython_function":
            error_hook.hook_call(pointer(id(type(member)), _TYPE_CALL).value, ValueError, _call_with_intp)
        elif type(member).__name__ == "cython_function_or_method" and (
            vectorcall := pointer(id(member), _VECTORCALL).value
        ):
            error_hook.hook_vectorcall(vectorcall, ValueError, _call_with_intp)
        elif type(member) is BuiltinFunctionType and hasattr(module, "__pythran__"):
            error_hook.hook_builtin(member, TypeError, functools.partial(_call_builtin_with_intp, member))


def _cast_by_value(error: TypeError, array: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Lets `astype(np.intp, casting="safe")` succeed if the values fit.

    Python code prepares such arguments that way.
    """
    call = Call(_astype, (array, *args), kwargs)
    if not (str(error).endswith("according to the rule 'safe'") and np.can_cast(array.dtype, INT64)):
        return error
    if np.dtype(call.get("dtype")) is not INTP:
        return error
    call.set("casting", "unsafe")
    return call.invoke()


def adapt_numpy(_numpy: Any) -> None:
    error_hook.hook_builtin(_astype, TypeError, _cast_by_value)
