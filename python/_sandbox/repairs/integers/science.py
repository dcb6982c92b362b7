"""The places where scipy and matplotlib rely on the width of numpy's default integer."""

from typing import Any

import numpy as np

from . import indices, patching, rules
from .patching import Function


def adapt_sparse_totals(utilities: Any) -> None:
    """Runs before the rest of scipy.sparse imports this function by name."""
    original = utilities.get_sum_dtype

    def get_sum_dtype(dtype: Any) -> Any:
        wide = rules.accumulator(np.dtype(dtype))
        return original(dtype) if wide is None else wide.type

    utilities.get_sum_dtype = get_sum_dtype


def _widening_sparse(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    matrix = args[0].astype(rules.INT64) if args[0].dtype == rules.INT32 else args[0]
    return function(matrix, *args[1:], **kwargs)


def _summing_sparse(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if len(args) > 2 or kwargs.get("dtype") is not None:
        return function(*args, **kwargs)
    return rules.widen(_widening_sparse(function, args, kwargs))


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
    patching.adapt_module(signal, {rules.computing: "convolve convolve2d correlate correlate2d"})
    peaks = signal._peak_finding
    peaks._arg_peaks_as_expected = patching.under(indices.narrowing(value=0), peaks._arg_peaks_as_expected)


def adapt_bars(axes: Any) -> None:
    """`bar` subtracts its base, as a default integer, from heights that may be too large for one."""
    original = axes.Axes._convert_dx
    axes.Axes._convert_dx = staticmethod(lambda dx, x0, base, convert: original(dx, x0, rules.widen(base), convert))
