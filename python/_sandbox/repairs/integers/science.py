"""Patches the places where scipy relies on `intp` having 64 bits, as it has only 32 here.

scipy's compiled loops have no overflow checks, so most patches convert `intp` values to int64 first. A function that
takes `(function, args, kwargs)` is a wrapper around `function` (a "rule" of patching.py).
"""

from typing import Any

import numpy as np

from . import patching
from .calls import Call, positional_names
from .patching import Function
from .widths import INT64, INTP, is_intp, widen, widen_argument


def _widen_data(data: Any) -> Any:
    """Converts array-like data to an int64 array if its dtype is `intp`, and returns other data unchanged."""
    array = np.asarray(data)
    return widen(array) if is_intp(array) else data


def _filter_in_64_bits(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs a function of ndimage on int64. It gives its result the type of its input or output, and clips the rest."""
    call = Call(function, args, kwargs)
    call.change(0, _widen_data)
    output = call.get("output")
    call.change("output", widen_argument)
    result = call.invoke()
    if not is_intp(output):
        return result
    output[...] = wide = call.get("output")
    return output if result is wide else result


def adapt_images(ndimage: Any) -> None:
    for name in ndimage.__all__:
        function = getattr(ndimage, name)
        if "output" in positional_names(function):
            adapted = patching.wrap_with_rule(_filter_in_64_bits, function)
            # pickle looks for a function in the module that it names.
            adapted.__module__ = ndimage.__name__
            setattr(ndimage, name, adapted)


def _widen_operands(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Widens the two operands of a convolution or a correlation, whose loops have no overflow checks."""
    call = Call(function, args, kwargs)
    for position in range(2):
        call.change(position, _widen_data)
    return call.invoke()


def adapt_signals(signaltools: Any) -> None:
    """Wraps the convolutions and correlations. Runs before scipy.signal imports these functions by name."""
    for name in ("convolve", "convolve2d", "correlate", "correlate2d"):
        setattr(signaltools, name, patching.wrap_with_rule(_widen_operands, getattr(signaltools, name)))


def _upcast_without_wrapping(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keeps `upcast` from choosing, for `intp` values, the int32 that wraps.

    A conversion names one type, and gets `intp`. Arithmetic names several, and gets int64.
    """
    result_type = function(*args, **kwargs)
    if result_type is np.intc and any(np.dtype(each).type is INTP.type for each in args):
        return INTP.type if len(args) == 1 else INT64.type
    return result_type


def adapt_sparse_types(sputils: Any) -> None:
    """Wraps `upcast`. Runs before the rest of scipy.sparse imports that function by name."""
    sputils.upcast = patching.wrap_with_rule(_upcast_without_wrapping, sputils.upcast)


def _multiply_in_64_bits(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Widens the operands of a sparse product, since not every format asks `upcast` for the product's type."""
    return function(*(each.astype(INT64) if getattr(each, "dtype", None) is INTP else each for each in args), **kwargs)


def _widen_before_summing_duplicates(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Converts a matrix's `intp` values to int64 if a sum of its duplicate entries might not fit."""
    matrix = args[0]
    if is_intp(matrix.data) and not matrix.has_canonical_format and np.abs(values := widen(matrix.data)).sum() >= 2**31:
        matrix.data = values
    return function(*args, **kwargs)


def adapt_sparse(sparse: Any) -> None:
    """Widens a sparse matrix of `intp` values before the compiled loops, which have no overflow checks."""
    coordinates, compressed = sparse._coo._coo_base, sparse._compressed._cs_matrix
    for cls in (sparse._base._spbase, coordinates):
        cls._matmul_dispatch = patching.wrap_with_rule(_multiply_in_64_bits, cls._matmul_dispatch)
    for cls in (coordinates, compressed, sparse._bsr._bsr_base):
        for name in ("__getitem__", "diagonal", "sum_duplicates", "toarray"):
            setattr(cls, name, patching.wrap_with_rule(_widen_before_summing_duplicates, getattr(cls, name)))


def adapt_trees(spatial: Any) -> None:
    """Rebuilds a k-d tree that a 64-bit machine pickled.

    The pickle holds nodes as raw memory, which would be misread.
    """
    tree_class = spatial.cKDTree
    restore = tree_class.__setstate__

    def restore_or_build(tree: Any, state: tuple[Any, ...]) -> None:
        _nodes, data, _count, _dimensions, leaf_size, _maxes, _mins, order, box_size, *_ = state
        if order.itemsize == np.dtype(np.intp).itemsize:
            restore(tree, state)
        else:
            tree_class.__init__(tree, data, leaf_size, boxsize=box_size)

    patching.set_type_attribute(tree_class, "__setstate__", restore_or_build)
