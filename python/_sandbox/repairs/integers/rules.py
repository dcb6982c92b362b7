"""The ways in which a call to numpy is made to give the integers that it would give on a desktop.

A rule must take every call that the original takes. So it finds arguments through `Call`, changes only those that it
understands, and never replaces a result that the caller asked for by `dtype` or `out`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import host
from .calls import Call, Parameter
from .patching import Function, Rule
from .widths import (
    INT32,
    INT64,
    SEQUENCES,
    accumulator,
    desktop_dtype,
    is_foreign,
    may_be_narrow,
    operand,
    strong_operand,
    weak_operands,
    widen,
)

# Taken before they are adapted.
_ARRAY, _SCALAR, _asarray, _astype = np.ndarray, np.generic, np.asarray, np.ndarray.astype
_array, _sum, _add_up = np.array, np.ndarray.sum, np.add.reduce
_LEAST_INT64, _GREATEST_INT64 = -(2**63), 2**63 - 1
# Looking through a longer list costs more than widening its array.
_SHORT = 8


def _fixes_type(call: Call) -> bool:
    """Gives the call's `dtype` its width on a desktop. True if it has one, or an `out`."""
    if len(call.args) < 2 and not call.kwargs:
        return False
    call.change("dtype", desktop_dtype)
    return call.get("dtype") is not None or call.get("out") is not None


def typed(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`int`, as a dtype, has 64 bits."""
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


class Converting:
    """For a function that only converts its data, or repeats it: the result is widened if the data were Python's."""

    def __init__(self, data: int = 0) -> None:
        self._data = data

    def shortcut(self, original: Function, follow: Rule) -> Function | None:
        def function(*args: Any, **kwargs: Any) -> Any:
            if len(args) == 1 and not kwargs and type(data := args[0]) is list and 0 < len(data) <= _SHORT:
                for item in data:
                    if type(item) is not int or not _LEAST_INT64 <= item <= _GREATEST_INT64:
                        break
                else:
                    return original(data, INT64)
            return follow(original, args, kwargs)

        return function if original is _array or original is _asarray else None

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and not kwargs and type(data := args[0]) is list and data and type(data[0]) is int:
            return widen(function(data))
        call = Call(function, args, kwargs)
        is_fixed = _fixes_type(call)
        result = call.make()
        if is_fixed or (type(result) is _ARRAY and result.itemsize != 4) or may_be_narrow(call.get(self._data)):
            return result
        return widen(result)


class Computing:
    """The data at these places, or with none given all the positional arguments, are widened before the call."""

    def __init__(self, *data: Parameter, convert: Callable[[Any], Any] = strong_operand) -> None:
        self._data, self._convert = data, convert

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(function, args, kwargs)
        # A dtype says how the data are to be read: a list of tuples may then be one of records.
        if _fixes_type(call) and call.get("dtype") is not None:
            return call.make()
        for parameter in self._data or range(len(args)):
            call.change(parameter, self._convert)
        return call.make()


_differencing = Computing(0, "prepend", "append")


def differencing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`diff` of order 0 returns the very object that it was given."""
    order = Call(function, args, kwargs).get("n")
    return function(*args, **kwargs) if type(order) is int and order == 0 else _differencing(function, args, kwargs)


def promoting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `result_type`, which takes dtypes and values."""
    types = [desktop_dtype(each) for each in args]
    return function(*(weak_operands(types) if all(type(each) in (int, bool) for each in types) else types), **kwargs)


def each_strong(arrays: Any) -> Any:
    """For the argument of `stack` and its like."""
    return type(arrays)(map(strong_operand, arrays)) if type(arrays) in (list, tuple) else arrays


def each_weak(arrays: Any) -> Any:
    """For the argument of `concatenate`."""
    return type(arrays)(weak_operands(arrays)) if type(arrays) in (list, tuple) else arrays


def joining(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For the subscripts of `r_` and its like, in which integers and directives have no type of their own."""
    items = args[1] if type(args[1]) is tuple else args[1:]
    result = function(*args, **kwargs)
    return result if may_be_narrow([item for item in items if type(item) not in (int, str)]) else widen(result)


def counting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Positions and counts have 64 bits, whatever they are of."""
    call = Call(function, args, kwargs)
    return widen(call.make()) if call.get("out") is None else call.make()


def listing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `unique` and `intersect1d`, which give values, and after them perhaps positions and counts."""
    call = Call(function, args, kwargs)
    for place in (0, "ar2"):
        call.change(place, strong_operand)
    result = call.make()
    if not isinstance(result, tuple):
        return result
    return getattr(result, "_make", tuple)([result[0], *map(widen, result[1:])])


def binning(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`histogram` gives counts, unless it is given weights, and then the edges."""
    call = Call(function, args, kwargs)
    for parameter in (0, "bins", "weights"):
        call.change(parameter, operand)
    result = call.make()
    if type(result) is not tuple or call.get("weights") is not None:
        return result
    return widen(result[0]), *result[1:]


def elementwise(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A ufunc's sequences have 64 bits. So have Python's integers, if no operand is numpy's."""
    if "dtype" in kwargs:
        kwargs["dtype"] = desktop_dtype(kwargs["dtype"])
    inputs = args[: function.nin]
    if all(type(each) is _ARRAY for each in inputs):
        return function(*args, **kwargs)
    # Another library may give a nested list a meaning of its own.
    if any(map(is_foreign, inputs)) and any(type(each) in SEQUENCES and np.ndim(each[:1]) > 1 for each in inputs):
        return function(*args, **kwargs)
    is_typed = kwargs.get("dtype") is not None or "signature" in kwargs
    return function(*(map(operand, inputs) if is_typed else weak_operands(inputs)), *args[function.nin :], **kwargs)


def clipping(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The bounds of `clip`, if they are Python's integers, take the type of what is clipped."""
    call = Call(function, args, kwargs)
    _fixes_type(call)
    call.change(0, strong_operand)
    for bound in ("a_min", "a_max", "min", "max"):
        call.change(bound, operand)
    return call.make()


def contracting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `einsum`, whose own loops nothing watches. In its form without a string, each other list is of subscripts."""
    call = Call(function, args, kwargs)
    is_fixed = _fixes_type(call)
    has_string = bool(args) and isinstance(args[0], str)
    for place in range(1, len(args)) if has_string else range(0, len(args) - 1, 2):
        call.change(place, strong_operand)
    result = call.make()
    if not is_fixed and isinstance(result, (_ARRAY, _SCALAR)) and result.dtype == INT32:
        call.kwargs.update(dtype=INT64, casting="safe")
        if (result != call.make()).any():
            host.js.noteOverflow("einsum")
    return result


def ranging(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`arange` gives at least the default integer, whatever its bounds are."""
    if len(args) > 3:
        return function(*args[:3], desktop_dtype(args[3]), *args[4:], **kwargs)
    if kwargs.get("dtype") is not None:
        return typed(function, args, kwargs)
    bounds = [*args, *(kwargs[name] for name in ("start", "stop", "step") if name in kwargs)]
    if all(type(bound) is int and abs(bound) < 2**63 for bound in bounds):
        kwargs["dtype"] = INT64
    return widen(function(*args, **kwargs))


def indexing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a function whose default dtype is `int`."""
    call = Call(function, args, kwargs)
    call.set("dtype", desktop_dtype(call.get("dtype", int)))
    return call.make()


def where(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = function(*args[:1], *weak_operands(args[1:]), **kwargs)
    return widen(result) if len(args) == 1 else result


def selecting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = Call(function, args, kwargs)
    if type(choices := call.get(1)) in (list, tuple):
        *choices, default = weak_operands([*choices, call.get("default", 0)])
        call.change(1, lambda _: choices)
        call.set("default", default)
    return call.make()


def choosing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = Call(function, args, kwargs)
    call.change(1, lambda choices: weak_operands(choices) if type(choices) in SEQUENCES else choices)
    return call.make()


def applying(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`apply_along_axis` casts every result to the type of the first."""
    call = Call(function, args, kwargs)
    call.change(0, lambda each_row: lambda *row, **keywords: strong_operand(each_row(*row, **keywords)))
    call.change(2, operand)
    return call.make()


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


def _widen_column(column: Any) -> Any:
    """pandas' own totals refuse a `dtype`, and numpy's would convert the column as it is."""
    dtype = getattr(column, "dtype", None)
    if dtype is None or dtype.kind not in "iu" or getattr(dtype, "itemsize", 8) == 8:
        return column
    if isinstance(dtype, np.dtype):
        return column.astype(accumulator(dtype))
    return column.astype(f"{'U' if dtype.kind == 'u' else ''}Int64") if dtype.name[0] in "IU" else column


class Summing:
    """A sum or product accumulates in 64 bits, unless it is given a dtype or an output."""

    def __init__(self, array: int = 0) -> None:
        self._array = array

    def shortcut(self, original: Function, follow: Rule) -> Function | None:
        def function(*args: Any, **kwargs: Any) -> Any:
            if len(args) == 1 and not kwargs and type(array := args[0]) is _ARRAY and array.itemsize >= 8:
                # The original would come to this through a function in Python.
                return _add_up(array, None)
            return follow(original, args, kwargs)

        return function if original is _sum else None

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and "dtype" not in kwargs and type(args[0]) is _ARRAY and args[0].itemsize >= 8:
            return function(*args, **kwargs)
        call = Call(function, args, kwargs)
        call.change(self._array, strong_operand)
        call.change("dtype", desktop_dtype)
        out = call.get("out")
        if call.get("dtype") is None and (out is None or out is ...):
            array = call.get(self._array)
            if type(array) in (*SEQUENCES, bool):
                array = _asarray(array)
                call.change(self._array, lambda _: array)
            if isinstance(array, (_ARRAY, _SCALAR)) and (dtype := accumulator(array.dtype)) is not None:
                call.set("dtype", dtype)
            elif type(array).__module__.startswith("pandas"):
                call.change(self._array, _widen_column)
        return call.make()


_summing_by_ufunc, _reducing = Summing(array=1), Computing(1)


def reducing(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a method that every ufunc has, though only `add` and `multiply` widen in it."""
    return (_summing_by_ufunc if args[0] is np.add or args[0] is np.multiply else _reducing)(function, args, kwargs)


def widening(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a library's own total of its first argument."""

    def widened(values: Any) -> Any:
        dtype = accumulator(values.dtype) if isinstance(values, _ARRAY) else None
        return values if dtype is None else values.astype(dtype)

    call = Call(function, args, kwargs)
    call.change(0, widened)
    return call.make()
