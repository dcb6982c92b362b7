"""Which of numpy's functions and methods follow which rule for the user's code."""

import functools
import sys
from typing import Any

import numpy as np

from ...hooks import is_users
from . import patching, rules, widths
from .calls import Call
from .patching import Function, Rule
from .rules import Computing, Converting, NamingTypes, Summing

_FUNCTIONS: dict[Rule, str] = {
    rules.typed: """
        astype empty eye frombuffer fromfile fromfunction fromiter fromstring genfromtxt geomspace identity linspace
        loadtxt logspace ones tri zeros
    """,
    NamingTypes(0, 1): "can_cast issubdtype promote_types",
    rules.promoting: "result_type",
    Converting(): """
        array asanyarray asarray asarray_chkfinite ascontiguousarray asfortranarray asmatrix block copy require
    """,
    Converting(1): "full",
    Computing(0): """
        amax amin around array_split broadcast_to delete diag diagflat diagonal dsplit ediff1d empty_like expand_dims
        flip fliplr flipud full_like hsplit insert max min moveaxis nan_to_num nanmax nanmin nanpercentile nanquantile
        ones_like pad partition percentile ptp quantile ravel repeat reshape resize roll rot90 round sort split
        squeeze swapaxes take tile transpose tril triu unique_values vsplit zeros_like
    """,
    Computing(0, convert=widths.default_integers): "polyder vander",
    Computing(1): "compress extract",
    Computing(0, 1): """
        append convolve correlate cross dot inner kron outer polyadd polymul polysub polyval setdiff1d setxor1d
        tensordot trapezoid union1d vdot
    """,
    rules.differencing: "diff",
    Computing(): "atleast_1d atleast_2d atleast_3d broadcast_arrays ix_ meshgrid",
    Computing(0, convert=rules.each_strong): "column_stack dstack hstack stack vstack",
    Computing(0, convert=rules.each_weak): "concat concatenate",
    rules.counting: """
        argmax argmin argpartition argsort argwhere bincount count_nonzero diag_indices diag_indices_from digitize
        flatnonzero lexsort nanargmax nanargmin nonzero ravel_multi_index searchsorted tril_indices tril_indices_from
        triu_indices triu_indices_from unravel_index
    """,
    rules.listing: "intersect1d unique unique_all unique_counts unique_inverse",
    rules.binning: "histogram",
    rules.clipping: "clip",
    rules.ranging: "arange",
    rules.indexing: "indices",
    rules.where: "where",
    rules.selecting: "select",
    rules.choosing: "choose",
    rules.applying: "apply_along_axis",
    rules.contracting: "einsum",
    Summing(): "cumprod cumsum cumulative_prod cumulative_sum nancumprod nancumsum nanprod nansum prod sum trace",
}

_UFUNCS = """
    abs absolute add floor_divide gcd lcm left_shift matmul maximum minimum mod multiply pow power remainder square
    subtract
"""

_ALIASES = dict.fromkeys(["int_", "intp", "long"], np.int64) | dict.fromkeys(["uint", "uintp", "ulong"], np.uint64)

_METHODS: dict[Rule, str] = {
    rules.typed: "view",
    rules.choosing: "choose",
    rules.counting: "argmax argmin argpartition argsort nonzero searchsorted",
    Summing(): "cumprod cumsum prod sum trace",
}


def adapt_numpy(numpy: Any) -> None:
    patching.redirect_warnings()
    patching.adapt_module(numpy, _FUNCTIONS, **_ALIASES)
    patching.adapt_calls(numpy, rules.elementwise, _UFUNCS)
    linear_algebra: dict[Rule, str] = {Computing(0, 1): "cross matmul outer vecdot", Computing(0): "matrix_power"}
    patching.adapt_module(numpy.linalg, linear_algebra)
    patching.adapt_methods(np.ndarray, _METHODS)
    patching.adapt_methods(np.generic, {rules.typed: "astype"})
    patching.adapt_methods(np.ufunc, {rules.reducing: "accumulate reduce reduceat", Computing(1, 2): "outer"})
    _adapt_astype()
    _adapt_classes()
    _adapt_vectorize()
    _equate_int64_with_int()
    histograms = numpy.lib._histograms_impl
    histograms._unsigned_subtract = patching.under(Computing(0, 1), histograms._unsigned_subtract)
    _adapt_genfromtxt(numpy.lib._iotools.StringConverter)
    # These are the types that `repr` does not name.
    implied = numpy._core.arrayprint._typelessdata
    implied[implied.index(np.intp)] = np.int64


def adapt_masked(ma: Any) -> None:
    totals: dict[Rule, str] = {Summing(): "cumprod cumsum prod sum"}
    makers: dict[Rule, str] = {
        rules.ranging: "arange",
        rules.typed: "empty masked_all ones zeros",
        Computing(0): """
            array asarray masked_equal masked_greater masked_greater_equal masked_inside masked_invalid masked_less
            masked_less_equal masked_not_equal masked_outside masked_values
        """,
        Computing(1): "masked_where",
    }
    patching.adapt_module(ma, makers | totals)
    counts: dict[Rule, str] = {rules.counting: "argmax argmin argpartition argsort count nonzero"}
    patching.adapt_methods(ma.MaskedArray, {rules.typed: "view", **counts, **totals})
    # For every caller, since most of numpy.ma makes its results through this.
    ma.MaskedArray.__new__ = staticmethod(patching.under(Computing(1), ma.MaskedArray.__new__))
    ma.core.default_filler["i"] = np.int64(ma.core.default_filler["i"])


def _adapt_genfromtxt(converter: Any) -> None:
    # It tries these types in turn, and int64 is the next.
    converter._mapper[:] = [guess for guess in converter._mapper if guess[0] is not np.int_]
    # By this it learns the type of what a converter returns.
    converter._getdtype = staticmethod(lambda value: np.asarray(widths.strong_operand(value)).dtype)


def _adapt_astype() -> None:
    """A library's `astype(int)` keeps to 32 bits only while its values fit."""
    original = np.ndarray.astype

    @functools.wraps(original)
    def astype(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (args[0] if args else kwargs.get("dtype")) is int and self.dtype.kind in "fiu" and self.size:
            values = np.asarray(self)
            if np.fmin.reduce(values, None).item() < -(2**31) or np.fmax.reduce(values, None).item() >= 2**31:
                return rules.typed(original, (self, *args), kwargs)
        return original(self, *args, **kwargs)

    patching.force(np.ndarray, "astype", astype)
    patching.adapt_methods(np.ndarray, {rules.casting: "astype"})


def _if_users(rule: Rule) -> Rule:
    """Classes must keep their identity, so these go by who calls them."""

    def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return rule(function, args, kwargs) if is_users(sys._getframe(2)) else function(*args, **kwargs)

    return call


def _naming_dtype(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For `np.dtype(...)`. The classes of single dtypes share its metaclass, and take other arguments."""
    if args[0] is np.dtype:
        return rules.typed(function, (args[0], *map(widths.desktop_dtype, args[1:2]), *args[2:]), kwargs)
    return function(*args, **kwargs)


def _subscripting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    caller = sys._getframe(2)
    # Such a subscript names variables, which numpy would look for in our frame.
    if isinstance(args[1], str) and isinstance(args[0], type(np.r_).__base__):  # type: ignore[arg-type]
        return np.bmat(args[1], caller.f_globals, caller.f_locals)
    return rules.joining(function, args, kwargs) if is_users(caller) else function(*args, **kwargs)


def _adapt_classes() -> None:
    for kind in (type(np.r_), type(np.c_), type(np.mgrid), type(np.ogrid)):
        kind.__getitem__ = patching.under(_subscripting, kind.__getitem__)
    patching.force(type(np.dtype), "__call__", patching.under(_if_users(_naming_dtype), type.__call__))
    np.iinfo.__init__ = patching.under(_if_users(_bounding), np.iinfo.__init__)
    np.matrix.__new__ = staticmethod(patching.under(_if_users(Converting(1)), np.matrix.__new__))


def _bounding(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`iinfo` takes a dtype, or a value of that type."""
    call = Call(function, args, kwargs)
    call.change(1, lambda kind: widths.desktop_dtype(int if type(kind) is int else kind))
    return call.make()


def _naming_otypes(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = Call(function, args, kwargs)
    call.change("otypes", lambda types: [*map(widths.desktop_dtype, types)] if type(types) in (list, tuple) else types)
    return call.make()


def _adapt_vectorize() -> None:
    """Unless it is told their types, it casts every result to the type of the first."""
    original = np.vectorize._get_ufunc_and_otypes

    def get_ufunc_and_otypes(self: Any, func: Function, args: tuple[Any, ...]) -> Any:
        if self.otypes is not None:
            return original(self, func, args)
        first: list[Any] = []

        def keep_first(*inputs: Any) -> Any:
            result = func(*inputs)
            if not first:
                first.extend(result if isinstance(result, tuple) else [result])
            return result

        ufunc, otypes = original(self, keep_first, [widths.strong_operand(each) for each in args])
        otypes = [
            widths.INT64 if type(each) is int and np.dtype(otype) == widths.INT32 else otype
            for each, otype in zip(first, otypes, strict=True)
        ]
        # With `cache`, that ufunc holds the first result, which must not be computed again.
        return ufunc if self.cache else np.frompyfunc(func, len(args), ufunc.nout), otypes

    np.vectorize._get_ufunc_and_otypes = get_ufunc_and_otypes
    np.vectorize.__init__ = patching.under(_naming_otypes, np.vectorize.__init__)


def _equate_int64_with_int() -> None:
    """Makes `array.dtype == int` hold for what `dtype=int` gave, and likewise for records with such a field."""
    equal = np.dtype.__eq__

    def equals(self: Any, other: object) -> Any:
        wide = widths.desktop_dtype(other)
        return equal(self, other) if wide is other else equal(self, other) is True or equal(self, wide)

    def differs(self: Any, other: object) -> Any:
        return result if (result := equals(self, other)) is NotImplemented else not result

    for kind in (np.dtypes.Int64DType, np.dtypes.VoidDType):
        patching.force(kind, "__eq__", equals)
        patching.force(kind, "__ne__", differs)
