"""Lets numpy take 64-bit indices and counts from any caller, where it would refuse to narrow them."""

from typing import Any

import numpy as np

from . import patching
from .patching import Function, Rule


def _narrow(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    if dtype is None or dtype.kind not in "iu" or dtype.itemsize < 4 or (dtype.kind, dtype.itemsize) == ("i", 4):
        return value
    wide = np.asarray(value)
    narrow = wide.astype(np.intp)
    if (narrow != wide).any():
        raise OverflowError("an index or count does not fit in 32 bits, which is the limit in WebAssembly")
    return narrow


def narrowing(**positions: int) -> Rule:
    """Narrows the arguments with these names, or at these positions."""

    def rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for name, at in positions.items():
            if at < len(args):
                args = (*args[:at], _narrow(args[at]), *args[at + 1 :])
            elif name in kwargs:
                kwargs[name] = _narrow(kwargs[name])
        return function(*args, **kwargs)

    return rule


def adapt_numpy(numpy: Any) -> None:
    for kind, name, rule in [
        (np.ndarray, "take", narrowing(indices=1)),
        (np.ndarray, "put", narrowing(indices=1)),
        (np.ndarray, "repeat", narrowing(repeats=1)),
        (np.ndarray, "choose", narrowing(self=0)),
        (np.ndarray, "searchsorted", narrowing(sorter=3)),
        (np.ufunc, "reduceat", narrowing(indices=2)),
    ]:
        patching.force(kind, name, patching.under(rule, getattr(kind, name)))
    numpy.bincount = patching.Variant(numpy.bincount, _narrow_first, "numpy:bincount")


def _narrow_first(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*map(_narrow, args[:1]), *args[1:], **kwargs)
