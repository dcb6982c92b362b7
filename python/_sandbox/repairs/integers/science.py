"""The places where scipy and matplotlib rely on the width of numpy's default integer."""

from typing import Any

import numpy as np

from . import indices, patching, rules, widths
from .calls import Call
from .patching import Function


def adapt_sparse_totals(utilities: Any) -> None:
    """Runs before the rest of scipy.sparse imports this function by name."""
    original = utilities.get_sum_dtype

    def get_sum_dtype(dtype: Any) -> Any:
        wide = widths.accumulator(np.dtype(dtype))
        return original(dtype) if wide is None else wide.type

    utilities.get_sum_dtype = get_sum_dtype


def _widening_sparse(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    matrix = args[0].astype(widths.INT64) if args[0].dtype == widths.INT32 else args[0]
    return function(matrix, *args[1:], **kwargs)


def _summing_sparse(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = Call(function, args, kwargs)
    if call.get("dtype") is not None or call.get("out") is not None:
        return rules.typed(function, args, kwargs)
    return widths.widen(_widening_sparse(function, args, kwargs))


def adapt_sparse(sparse: Any) -> None:
    """Nothing watches the compiled loops, and lists of Python's integers arrive in them as int32."""
    base = sparse._base._spbase
    base.sum = patching.under(_summing_sparse, base.sum)
    for kind, name in [
        (base, "_matmul_dispatch"),
        (sparse._coo._coo_base, "_matmul_dispatch"),
        (sparse._compressed._cs_matrix, "_binopt"),
        (sparse._bsr._bsr_base, "_binopt"),
    ]:
        setattr(kind, name, patching.under(_widening_sparse, getattr(kind, name)))


def adapt_signal(signal: Any) -> None:
    patching.adapt_module(signal, {rules.Computing(0, 1): "convolve convolve2d correlate correlate2d"})
    peaks = signal._peak_finding
    peaks._arg_peaks_as_expected = patching.under(indices.Narrowing(0), peaks._arg_peaks_as_expected)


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


def adapt_bars(axes: Any) -> None:
    """`bar` subtracts its base, as a default integer, from heights that may be too large for one."""
    original = axes.Axes._convert_dx
    axes.Axes._convert_dx = staticmethod(lambda dx, x0, base, convert: original(dx, x0, widths.widen(base), convert))
