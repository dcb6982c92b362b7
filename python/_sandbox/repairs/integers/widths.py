"""Converts dtypes and results to the widths that they would have on a 64-bit desktop, for the rest of this package.

`intp`, numpy's type for indices and counts, has 32 bits here. To "widen" a value is to convert it from `intp` to int64.
"""

import sys
from types import FrameType
from typing import Any

import numpy as np

from ...hooks import is_user_frame

INTP, INT64, UINT64 = np.dtype(np.intp), np.dtype(np.int64), np.dtype(np.uint64)

# The originals, taken before arrays.py adapts them.
_ARRAY, _SCALAR, _astype = np.ndarray, np.generic, np.ndarray.astype
# C's `int` wraps, as a desktop's int32 does. numpy's own int32 is `long`, which is also `intp` and must not wrap.
_INT32 = np.dtype(np.intc)
_INT32_LITERAL = "int32"
_NAMES = dict.fromkeys(["intp", "long"], INT64) | dict.fromkeys(["uintp", "ulong"], UINT64)
_CODES = dict.fromkeys("lnp", INT64) | dict.fromkeys("LNP", UINT64) | dict.fromkeys(["i4", "<i4", "=i4"], _INT32)


def desktop_dtype(dtype: Any) -> Any:
    """Replaces each name or code in a dtype argument that means another type on a desktop with that type."""
    kind = type(dtype)
    if kind is str:
        # A literal is interned. The `name` of an `intp` array's dtype is not, and must keep its meaning.
        if dtype is _INT32_LITERAL:
            return _INT32
        return _CODES[dtype] if dtype in _CODES and _is_literal(dtype) else _NAMES.get(dtype, dtype)
    if kind is list:
        return [(f[0], desktop_dtype(f[1]), *f[2:]) if type(f) is tuple and len(f) > 1 else f for f in dtype]
    if kind is tuple and len(dtype) == 2:
        # The second item is a shape, or another type.
        return desktop_dtype(dtype[0]), dtype[1]
    if kind is dict and type(dtype.get("formats")) in (list, tuple):
        return {**dtype, "formats": [desktop_dtype(each) for each in dtype["formats"]]}
    return dtype


def _is_literal(code: str) -> bool:
    """Returns whether the type code is a literal in the user's code.

    One from a dtype's `char` must keep its meaning.
    """
    frame: FrameType | None = sys._getframe()
    while frame and not (is_user_frame(frame) and _contains_string(frame.f_code.co_consts, code)):
        frame = frame.f_back
    return frame is not None


def _contains_string(constant: object, text: str) -> bool:
    if type(constant) is tuple:
        return any(_contains_string(item, text) for item in constant)
    return type(constant) is str and constant == text


def is_intp(value: Any) -> bool:
    """Whether a value is an array or a scalar of `intp`, which `==` does not tell from int32."""
    return isinstance(value, (_ARRAY, _SCALAR)) and value.dtype.type is INTP.type


def widen(result: Any) -> Any:
    """Converts `intp` to int64 in an array, a scalar, a Series, or a list or tuple of those."""
    if is_intp(result):
        return _astype(result, INT64) if isinstance(result, _ARRAY) else np.int64(result)
    if type(result).__name__ == "Series" and getattr(result, "dtype", None) is INTP:
        return result.astype(INT64)
    if type(result) in (list, tuple):
        return type(result)(map(widen, result))
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(map(widen, result))
    return result


def widen_argument(value: Any) -> Any:
    """Converts an `intp` operand, or the `intp` dtype itself, to int64. Returns any other value unchanged."""
    return INT64 if value is INTP or value is INTP.type else widen(value) if is_intp(value) else value
