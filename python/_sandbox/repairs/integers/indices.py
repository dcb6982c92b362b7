"""Lets `argmax` and `argmin` write positions to an int64 array."""

from typing import Any

import numpy as np

from . import patching
from .calls import Call
from .patching import Function
from .widths import INT64, INTP


def _narrowing_output(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """numpy would first cast what the output holds to `intp`, and that may not fit."""
    call = Call(function, args, kwargs)
    out = call.get(2)
    if not (isinstance(out, np.ndarray) and out.dtype == INT64):
        return call.make()
    call.change(2, lambda _: np.empty(out.shape, INTP))
    out[...] = call.make()
    return out


def adapt_numpy(numpy: Any) -> None:
    for name in ("argmax", "argmin"):
        patching.force(numpy.ndarray, name, patching.under(_narrowing_output, getattr(numpy.ndarray, name)))
