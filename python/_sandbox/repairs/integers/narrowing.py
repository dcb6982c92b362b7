"""Lets code that wants an array of `intp` take one of int64, alone or in a list, if the values fit.

Cython and Pythran refuse such an argument before they run the function's body, so the call can be made again with a
narrow copy. Plain C goes through `PyArray_FromArray` instead, which js/numpy/default_integer_patch.js adapts.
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

_MISMATCH = re.compile(r"Buffer dtype mismatch, expected '[^']*' but got 'long( long)?'$|Invalid call to pythranized")
# The positions, in pointers, of vectorcall in a Cython function, and of tp_call in a type.
_VECTORCALL, _TYPE_CALL = 6, 16
# The error does not say which argument was refused, so every subset of this many may be tried.
_MAX_CANDIDATES = 8

# Its `function` is the one that this thread is calling again, whose refusals must not start another search.
_retrying = threading.local()
_astype = np.ndarray.astype


def _is_refusal(error: Exception, *, frames: int) -> bool:
    """Whether the called function itself refused an array, under that many frames of ours."""
    entry = error.__traceback__
    for _ in range(frames):
        entry = entry and entry.tb_next
    return bool(_MISMATCH.match(str(error))) and not (entry and entry.tb_next)


def _subsets(keys: list[Any]) -> Iterator[tuple[Any, ...]]:
    """The smallest come first, so that an argument which may have either width keeps its 64 bits."""
    return itertools.chain.from_iterable(itertools.combinations(keys, size + 1) for size in range(len(keys)))


def _fits(value: Any) -> bool:
    is_int64 = isinstance(value, np.ndarray) and value.dtype == INT64
    return is_int64 and (value.size == 0 or (value.min() >= -(2**31) and value.max() < 2**31))


def _arrays_of(argument: Any) -> list[Any]:
    """The items of a list or tuple, or else the argument alone."""
    return list(argument) if type(argument) in (list, tuple) else [argument]


def _narrow_copy(argument: Any) -> Any:
    copies = [each.astype(INTP) if _fits(each) else each for each in _arrays_of(argument)]
    return type(argument)(copies) if type(argument) in (list, tuple) else copies[0]


def _call_with_intp(error: Exception, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Returns `error` if no choice of arguments to narrow is taken."""
    outer = getattr(_retrying, "function", None)
    if outer is function or not _is_refusal(error, frames=0):
        return error
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    copies = {key: _narrow_copy(value) for key, value in given.items() if any(map(_fits, _arrays_of(value)))}
    for keys in _subsets(list(copies)[:_MAX_CANDIDATES]):
        tried = given | {key: copies[key] for key in keys}
        _retrying.function = function
        try:
            result = function(*map(tried.get, range(len(args))), **{name: tried[name] for name in kwargs})
        except (TypeError, ValueError) as again:
            if _is_refusal(again, frames=1):
                continue
            raise
        finally:
            _retrying.function = outer
        for key in keys:
            # The function may have used the argument for its output.
            for array, copy in zip(_arrays_of(given[key]), _arrays_of(copies[key]), strict=False):
                if _fits(array) and not np.array_equal(array, copy):
                    array[...] = copy
        return result
    return error


def _call_builtin_with_intp(function: Function, error: Exception, _module: Any, *call: Any) -> Any:
    return _call_with_intp(error, function, *call)


def hook_functions(module: Any) -> None:
    """All of a module's functions are called through a few C functions, so few hooks are made."""
    members = list(vars(module).values())
    members += [each for member in members if isinstance(member, type) for each in vars(member).values()]
    for member in members:
        if type(member).__name__ == "fused_cython_function":
            error_hook.hook_call(pointer(id(type(member)), _TYPE_CALL).value, ValueError, _call_with_intp)
        elif type(member).__name__ == "cython_function_or_method" and (entry := pointer(id(member), _VECTORCALL).value):
            error_hook.hook_vectorcall(entry, ValueError, _call_with_intp)
        elif type(member) is BuiltinFunctionType and hasattr(module, "__pythran__"):
            error_hook.hook_builtin(member, TypeError, functools.partial(_call_builtin_with_intp, member))


def _cast_by_value(error: TypeError, array: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `astype(np.intp, casting="safe")`, by which Python prepares such an argument."""
    call = Call(_astype, (array, *args), kwargs)
    if not (str(error).endswith("according to the rule 'safe'") and np.can_cast(array.dtype, INT64)):
        return error
    if np.dtype(call.get("dtype")) is not INTP:
        return error
    call.set("casting", "unsafe")
    return call.make()


def adapt_numpy(_numpy: Any) -> None:
    error_hook.hook_builtin(_astype, TypeError, _cast_by_value)
