"""Lets `argmax` and `argmin` take an int64 array as `out`, although numpy's indices (`intp`) have 32 bits here."""

from typing import Any

import numpy as np

from . import patching
from .calls import Call
from .patching import Function
from .widths import INT64, INTP


def _with_intp_output(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Computes into an `intp` array, then copies to `out`. numpy would cast `out`'s old values, which may not fit."""
    call = Call(function, args, kwargs)
    out = call.get(2)
    if not (isinstance(out, np.ndarray) and out.dtype == INT64):
        return call.invoke()
    call.change(2, lambda _: np.empty(out.shape, INTP))
    out[...] = call.invoke()
    return out


def adapt_numpy(numpy: Any) -> None:
    for name in ("argmax", "argmin"):
        patching.set_type_attribute(
            numpy.ndarray, name, patching.wrap_with_rule(_with_intp_output, getattr(numpy.ndarray, name))
        )
