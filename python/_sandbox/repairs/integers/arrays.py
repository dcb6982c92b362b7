"""Which of numpy's functions and methods follow which rule for the user's code."""

import sys
from typing import Any

import numpy as np

from ...hooks import is_users
from . import patching, rules
from .patching import Function, Rule

_FUNCTIONS: dict[Rule, str] = {
    rules.typed: """
        empty eye frombuffer fromfile fromiter fromstring geomspace identity linspace logspace ones require tri zeros
    """,
    rules.naming_types: "astype can_cast issubdtype promote_types result_type",
    rules.building: """
        amax amin append around array array_split asanyarray asarray ascontiguousarray asfortranarray asmatrix
        atleast_1d atleast_2d atleast_3d block broadcast_arrays broadcast_to choose clip column_stack compress concat
        concatenate copy delete diag diagflat diagonal dstack empty_like expand_dims extract flip fliplr flipud
        fromfunction full full_like genfromtxt histogram hstack indices insert intersect1d ix_ loadtxt max meshgrid
        min nanmax nanmin ones_like pad partition ravel repeat reshape resize roll rot90 round setdiff1d setxor1d
        sort split squeeze stack take tile transpose tril triu union1d unique unique_all unique_counts unique_inverse
        unique_values vstack zeros_like
    """,
    rules.counting: """
        argmax argmin argpartition argsort argwhere bincount count_nonzero diag_indices diag_indices_from digitize
        flatnonzero lexsort nanargmax nanargmin nonzero ravel_multi_index searchsorted tril_indices tril_indices_from
        triu_indices triu_indices_from unravel_index
    """,
    rules.computing: "convolve correlate cross dot ediff1d inner kron outer polymul polyval tensordot vander vdot",
    rules.measuring: "diff nanpercentile nanquantile percentile ptp quantile trapezoid",
    rules.ranging: "arange",
    rules.choosing: "select where",
    rules.applying: "apply_along_axis",
    rules.contracting: "einsum",
    rules.Summing(dtype_at=2): "cumprod cumsum nancumprod nancumsum nanprod nansum prod sum",
    rules.Summing(dtype_at=1): "cumulative_prod cumulative_sum",
    rules.Summing(dtype_at=4): "trace",
}

_UFUNCS = """
    abs absolute add floor_divide gcd lcm left_shift matmul maximum minimum mod multiply pow power remainder square
    subtract
"""

_ALIASES = dict.fromkeys(["int_", "intp", "long"], np.int64) | dict.fromkeys(["uint", "uintp", "ulong"], np.uint64)

_METHODS: dict[Rule, str] = {
    rules.naming_types: "view",
    rules.counting: "argmax argmin argpartition argsort nonzero searchsorted",
    rules.Summing(dtype_at=2): "cumprod cumsum prod sum",
    rules.Summing(dtype_at=4): "trace",
}


def adapt_numpy(numpy: Any) -> None:
    patching.redirect_warnings()
    patching.adapt_module(numpy, _FUNCTIONS, **_ALIASES)
    patching.adapt_calls(numpy, rules.elementwise, _UFUNCS)
    patching.adapt_module(numpy.linalg, {rules.computing: "cross matmul matrix_power outer vecdot"})
    patching.adapt_methods(np.ndarray, _METHODS)
    patching.adapt_methods(np.generic, {rules.naming_types: "astype"})
    patching.adapt_methods(np.ufunc, {rules.summing_ufunc(3): "accumulate reduce", rules.summing_ufunc(4): "reduceat"})
    _adapt_astype()
    _adapt_classes()
    _adapt_vectorize()
    _equate_int64_with_int()
    histograms = numpy.lib._histograms_impl
    histograms._unsigned_subtract = patching.under(rules.elementwise, histograms._unsigned_subtract)
    # These are the types that `repr` does not name.
    implied = numpy._core.arrayprint._typelessdata
    implied[implied.index(np.intp)] = np.int64


def adapt_masked(ma: Any) -> None:
    totals: dict[Rule, str] = {rules.Summing(dtype_at=2): "cumprod cumsum prod sum"}
    patching.adapt_module(ma, {rules.building: "arange array asarray masked_equal masked_where", **totals})
    patching.adapt_methods(ma.MaskedArray, totals)
    ma.core.default_filler["i"] = np.int64(ma.core.default_filler["i"])


def _adapt_astype() -> None:
    """A library's `astype(int)` keeps to 32 bits only while its values fit."""
    original = np.ndarray.astype

    def astype(self: Any, /, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        if dtype is int and self.dtype.kind in "fiu" and self.size:
            values = self.__array__()
            if np.fmin.reduce(values, None).item() < -(2**31) or np.fmax.reduce(values, None).item() >= 2**31:
                dtype = rules.INT64
        return original(self, dtype, *args, **kwargs)

    astype.__doc__, astype.__qualname__ = original.__doc__, original.__qualname__
    patching.force(np.ndarray, "astype", astype)
    patching.adapt_methods(np.ndarray, {rules.casting: "astype"})


def _adapt_classes() -> None:
    """Classes and subscripts must keep their identity, so these go by who calls them."""

    def if_users(rule: Rule) -> Rule:
        def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not is_users(sys._getframe(2)):
                return function(*args, **kwargs)
            return rule(lambda *rest, **keywords: function(args[0], *rest, **keywords), args[1:], kwargs)

        return call

    for kind in (type(np.r_), type(np.c_), type(np.mgrid), type(np.ogrid)):
        kind.__getitem__ = patching.under(if_users(rules.building), kind.__getitem__)
    patching.force(type(np.dtype), "__call__", patching.under(if_users(rules.naming_types), type.__call__))
    np.iinfo.__init__ = patching.under(if_users(rules.naming_types), np.iinfo.__init__)
    np.matrix.__new__ = staticmethod(patching.under(if_users(rules.building), np.matrix.__new__))


def _adapt_vectorize() -> None:
    """It casts every result to the type of the first."""
    original = np.vectorize._get_ufunc_and_otypes

    def get_ufunc_and_otypes(self: Any, *args: Any, **kwargs: Any) -> Any:
        ufunc, otypes = original(self, *args, **kwargs)
        return ufunc, [rules.INT64 if otype == rules.INT32 else otype for otype in otypes]

    np.vectorize._get_ufunc_and_otypes = get_ufunc_and_otypes


def _equate_int64_with_int() -> None:
    """Makes `array.dtype == int` hold for what `dtype=int` gave."""
    equal, unequal = np.dtype.__eq__, np.dtype.__ne__

    def resolve(other: object) -> object:
        return rules.INT64 if other is int or (type(other) is str and other == "int") else other

    patching.force(type(rules.INT64), "__eq__", lambda self, other: equal(self, resolve(other)))
    patching.force(type(rules.INT64), "__ne__", lambda self, other: unequal(self, resolve(other)))
