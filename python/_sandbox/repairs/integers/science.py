"""The places where scipy relies on the width of `intp`."""

from typing import Any

import numpy as np

from . import patching
from .calls import Call, positional_names
from .patching import Function
from .widths import INT64, INTP, is_intp, widen, widen_argument


def _widen_data(data: Any) -> Any:
    """Takes anything that numpy converts to an array."""
    array = np.asarray(data)
    return widen(array) if is_intp(array) else data


def _filtering_in_64_bits(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function of ndimage gives its result the type of its input or output, and clips what does not fit."""
    call = Call(function, args, kwargs)
    call.change(0, _widen_data)
    output = call.get("output")
    call.change("output", widen_argument)
    result = call.make()
    if not is_intp(output):
        return result
    output[...] = wide = call.get("output")
    return output if result is wide else result


def adapt_images(ndimage: Any) -> None:
    for name in ndimage.__all__:
        function = getattr(ndimage, name)
        if "output" in positional_names(function):
            adapted = patching.under(_filtering_in_64_bits, function)
            # pickle looks for a function in the module that it names.
            adapted.__module__ = ndimage.__name__
            setattr(ndimage, name, adapted)


def _widening_operands(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Nothing checks the loops that correlate two arrays."""
    call = Call(function, args, kwargs)
    for place in range(2):
        call.change(place, _widen_data)
    return call.make()


def adapt_signals(signaltools: Any) -> None:
    """Runs before scipy.signal imports these functions by name."""
    for name in ("convolve", "convolve2d", "correlate", "correlate2d"):
        setattr(signaltools, name, patching.under(_widening_operands, getattr(signaltools, name)))


def _upcasting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """scipy would give `intp` values the int32 that wraps. A conversion names one type, and arithmetic several."""
    kind = function(*args, **kwargs)
    if kind is np.intc and any(np.dtype(each).type is INTP.type for each in args):
        return INTP.type if len(args) == 1 else INT64.type
    return kind


def adapt_sparse_types(sputils: Any) -> None:
    """Runs before the rest of scipy.sparse imports this function by name."""
    sputils.upcast = patching.under(_upcasting, sputils.upcast)


def _multiplying(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Not every format asks `upcast` for the type of a product."""
    return function(*(each.astype(INT64) if getattr(each, "dtype", None) is INTP else each for each in args), **kwargs)


def _adding_duplicates(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A matrix of `intp` values gets int64 if a sum of its entries for one place might not fit."""
    matrix = args[0]
    if is_intp(matrix.data) and not matrix.has_canonical_format and np.abs(values := widen(matrix.data)).sum() >= 2**31:
        matrix.data = values
    return function(*args, **kwargs)


def adapt_sparse(sparse: Any) -> None:
    """Nothing checks the compiled loops, so a matrix whose values are `intp` is widened before them."""
    coordinates, compressed = sparse._coo._coo_base, sparse._compressed._cs_matrix
    for kind in (sparse._base._spbase, coordinates):
        kind._matmul_dispatch = patching.under(_multiplying, kind._matmul_dispatch)
    for kind in (coordinates, compressed, sparse._bsr._bsr_base):
        for name in ("__getitem__", "diagonal", "sum_duplicates", "toarray"):
            setattr(kind, name, patching.under(_adding_duplicates, getattr(kind, name)))


def adapt_trees(spatial: Any) -> None:
    """A pickled k-d tree holds its nodes as raw memory. Those of a 64-bit machine would be misread, so build anew."""
    kind = spatial.cKDTree
    restore = kind.__setstate__

    def restore_or_build(tree: Any, state: tuple[Any, ...]) -> None:
        _nodes, data, _count, _dimensions, leaf_size, _maxes, _mins, order, box_size, *_ = state
        if order.itemsize == np.dtype(np.intp).itemsize:
            restore(tree, state)
        else:
            kind.__init__(tree, data, leaf_size, boxsize=box_size)

    patching.force(kind, "__setstate__", restore_or_build)
