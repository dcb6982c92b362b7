"""What a dtype, an operand or a result would be on a desktop."""

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

import numpy as np

from ...hooks import is_users

INT32, INT64, UINT64 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint64)
SEQUENCES = (list, tuple, range)
INTEGERS = (int, np.integer)

# Taken before they are adapted.
_ARRAY, _SCALAR, _asarray, _astype = np.ndarray, np.generic, np.asarray, np.ndarray.astype
_WIDE_NAMES = {
    **dict.fromkeys(["int", "int_", "intp", "long"], INT64),
    **dict.fromkeys(["uint", "uintp", "ulong"], UINT64),
}
_WIDE_CODES = dict.fromkeys("lnp", INT64) | dict.fromkeys("LNP", UINT64)
_PYTHON_NUMBERS = {int, float, bool, complex}


def desktop_dtype(dtype: Any) -> Any:
    """Spells out a dtype whose width depends on the platform."""
    if dtype is int:
        return INT64
    kind = type(dtype)
    if kind is str:
        return _WIDE_CODES[dtype] if dtype in _WIDE_CODES and _is_literal(dtype) else _WIDE_NAMES.get(dtype, dtype)
    if kind is list:
        return [(f[0], desktop_dtype(f[1]), *f[2:]) if type(f) is tuple and len(f) > 1 else f for f in dtype]
    if kind is tuple and len(dtype) == 2:
        # The second is a shape, or another type.
        return desktop_dtype(dtype[0]), INT64 if dtype[1] is int else dtype[1]
    if kind is dict and type(dtype.get("formats")) in (list, tuple):
        return {**dtype, "formats": [desktop_dtype(each) for each in dtype["formats"]]}
    return dtype


def _is_literal(code: str) -> bool:
    """Whether the user wrote this code. If it came from a dtype's `char` instead, it must keep its meaning here."""
    frame: FrameType | None = sys._getframe()
    while frame and not (is_users(frame) and _holds(frame.f_code.co_consts, code)):
        frame = frame.f_back
    return frame is not None


def _holds(constant: object, text: str) -> bool:
    if type(constant) is tuple:
        return any(_holds(item, text) for item in constant)
    return type(constant) is str and constant == text


def accumulator(dtype: Any) -> Any:
    """The type in which a desktop sums `dtype`, or None if that is the same here."""
    if dtype.kind in "biu" and dtype.itemsize < 8:
        return UINT64 if dtype.kind == "u" else INT64
    return None


def widen(result: Any) -> Any:
    """Makes an int64 of each int32."""
    if isinstance(result, _ARRAY):
        return _astype(result, INT64) if result.dtype == INT32 else result
    if isinstance(result, _SCALAR):
        return np.int64(result) if result.dtype == INT32 else result
    if type(result).__name__ == "Series" and getattr(result, "dtype", None) is INT32:
        return result.astype(INT64)
    if type(result) in (list, tuple):
        return type(result)(map(widen, result))
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(map(widen, result))
    return result


def may_be_narrow(value: Any) -> bool:
    """Whether a value could make a result int32 on a desktop too. A long sequence is judged by its first items."""
    if type(value) in _PYTHON_NUMBERS or value is None or isinstance(value, (int, range, slice, str)):
        return False
    if isinstance(value, (list, tuple)):
        items = [item for item in value[:8] if not _is_boolean(item)]
        return bool(items) and all(map(may_be_narrow, items))
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype):
        return dtype.kind in "OV" or (dtype.kind in "iu" and dtype.itemsize < 8)
    return getattr(dtype, "kind", "i") in "iu"


def _is_boolean(value: Any) -> bool:
    if type(value) in (list, tuple):
        return bool(value) and all(map(_is_boolean, value[:8]))
    return type(value) is bool or (isinstance(value, (_ARRAY, _SCALAR)) and value.dtype.kind == "b")


def operand(value: Any) -> Any:
    """A sequence of Python's integers becomes the int64 array that a desktop would make of it. All else stays."""
    if type(value) not in SEQUENCES:
        return value
    first = value
    while type(first) in SEQUENCES and first:
        first = first[0]
    if not isinstance(first, INTEGERS) or may_be_narrow(value):
        return value
    try:
        array = _asarray(value)
    except ValueError:
        # It is ragged, which the function that it is meant for may allow.
        return value
    return _astype(array, INT64) if array.dtype == INT32 else array if array.dtype.kind in "biuf" else value


def strong_operand(value: Any) -> Any:
    """The same, where a lone integer too is made an array, and does not take the type of the other operands."""
    return operand([value]).reshape(()) if type(value) is int and abs(value) < 2**63 else operand(value)


def default_integers(value: Any) -> Any:
    """For a function that works in at least the default integer."""
    # A `poly1d` must stay one.
    array = np.asanyarray(value) if type(value) in SEQUENCES or isinstance(value, _ARRAY) or is_foreign(value) else None
    if array is None:
        return value
    return _astype(array, INT64) if accumulator(array.dtype) is not None else value


def weak_operands(values: Iterable[Any]) -> list[Any]:
    """Python's integers take the type of the operands beside them, and have 64 bits if those are no wider than bool."""
    values = [operand(value) for value in values]
    has_type = any(getattr(getattr(value, "dtype", None), "kind", "b") != "b" for value in values)
    return values if has_type else [strong_operand(value) for value in values]


def is_foreign(value: Any) -> bool:
    """Whether it is another library's array, to which numpy hands the whole call."""
    return hasattr(type(value), "__array_ufunc__") and not isinstance(value, _ARRAY)
