"""Lets numpy take 64-bit indices and counts from any caller, where it would refuse to narrow them."""

from typing import Any

import numpy as np

from . import patching
from .calls import Call, Parameter
from .patching import Function


def _narrow(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    kind, size = getattr(dtype, "kind", None), getattr(dtype, "itemsize", 0)
    if (kind, size) not in (("i", 8), ("u", 8), ("u", 4)):
        return value
    narrow = value.astype(np.intp) if hasattr(value, "astype") else np.asarray(value).astype(np.intp)
    if (np.asarray(narrow) != np.asarray(value)).any():
        raise OverflowError("an index or count does not fit in 32 bits, which is the limit in WebAssembly")
    return narrow


class Narrowing:
    def __init__(self, *parameters: Parameter) -> None:
        self._parameters = parameters

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(function, args, kwargs)
        for parameter in self._parameters:
            call.change(parameter, _narrow)
        return call.make()


def _narrowing_output(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """numpy refuses to write positions to an array that is wider than its own."""
    call = Call(function, args, kwargs)
    out = call.get(2)
    if not (isinstance(out, np.ndarray) and out.dtype == np.int64):
        return call.make()
    call.change(2, lambda _: np.empty(out.shape, np.intp))
    out[...] = call.make()
    return out


def adapt_numpy(numpy: Any) -> None:
    # Each parameter's place counts `self`.
    for kind, name, parameter in [
        (np.ndarray, "take", 1),
        (np.ndarray, "put", 1),
        (np.ndarray, "repeat", 1),
        (np.ndarray, "choose", 0),
        (np.ndarray, "searchsorted", 3),
        (np.ufunc, "reduceat", 2),
    ]:
        patching.force(kind, name, patching.under(Narrowing(parameter), getattr(kind, name)))
    for name in ("argmax", "argmin"):
        patching.force(np.ndarray, name, patching.under(_narrowing_output, getattr(np.ndarray, name)))
    numpy.bincount = patching.Variant(numpy.bincount, Narrowing(0), "numpy:bincount")
