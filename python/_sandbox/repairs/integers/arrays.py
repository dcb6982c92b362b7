"""Assigns rules to numpy's functions and methods, for calls from the user's code.

A rule (rules.py) wraps a call so that it gives the integer types that it would on a 64-bit desktop. Libraries still get
the originals (patching.py).
"""

import sys
from typing import Any

import numpy as np

from ...hooks import is_user_frame
from . import patching, rules, widths
from .calls import Call
from .patching import Function, Rule
from .rules import NamingTypes

_FUNCTIONS: dict[Rule, str] = {
    rules.typed: """
        array asanyarray asarray ascontiguousarray astype empty empty_like eye frombuffer fromfile fromiter fromstring
        full full_like genfromtxt identity linspace loadtxt ones ones_like zeros zeros_like
        cumprod cumsum einsum prod sum
    """,
    NamingTypes(0, 1): "can_cast issubdtype promote_types result_type",
    rules.counting: """
        argmax argmin argpartition argsort argwhere bincount count_nonzero digitize flatnonzero histogram lexsort
        nanargmax nanargmin nonzero ravel_multi_index searchsorted tril_indices tril_indices_from triu_indices
        triu_indices_from unravel_index where
    """,
    rules.listing: "intersect1d unique unique_all unique_counts unique_inverse",
    rules.ranging: "arange",
}

_UFUNCS = """
    abs absolute add floor_divide gcd lcm left_shift matmul maximum minimum mod multiply pow power remainder square
    subtract
"""

# The type that the user's code gets for each of these attributes of numpy.
_ALIASES = {"int32": np.intc, "intp": np.int64, "long": np.int64, "uintp": np.uint64, "ulong": np.uint64}

_METHODS: dict[Rule, str] = {
    rules.typed: "cumprod cumsum prod sum trace view",
    rules.warn_on_lossy_cast: "astype",
    rules.counting: "argmax argmin argpartition argsort nonzero searchsorted",
}


def adapt_numpy(numpy: Any) -> None:
    patching.redirect_warnings()
    patching.adapt_module(numpy, _FUNCTIONS, **_ALIASES)
    patching.adapt_calls(numpy, rules.typed, _UFUNCS)
    patching.adapt_methods(np.ufunc, {rules.typed: "accumulate outer reduce reduceat"})
    patching.adapt_methods(np.ndarray, _METHODS)
    patching.adapt_methods(np.generic, {rules.typed: "astype"})
    patching.set_type_attribute(
        type(np.dtype), "__call__", patching.wrap_with_rule(_only_for_user_code(_dtype_constructor_rule), type.__call__)
    )
    np.matrix.__new__ = staticmethod(patching.wrap_with_rule(_only_for_user_code(rules.typed), np.matrix.__new__))
    np.vectorize.__init__ = patching.wrap_with_rule(_vectorize_rule, np.vectorize.__init__)
    np.iinfo.__init__ = patching.wrap_with_rule(_only_for_user_code(NamingTypes(1)), np.iinfo.__init__)


def adapt_masked(ma: Any) -> None:
    patching.adapt_module(ma, {rules.typed: "array asarray empty masked_all ones zeros"})
    ma.MaskedArray.__new__ = staticmethod(
        patching.wrap_with_rule(_only_for_user_code(rules.typed), ma.MaskedArray.__new__)
    )
    patching.adapt_methods(ma.MaskedArray, {rules.typed: "cumprod cumsum prod sum view"})
    patching.adapt_methods(ma.MaskedArray, {rules.counting: "argmax argmin argpartition argsort count nonzero"})


def _only_for_user_code(rule: Rule) -> Rule:
    """Returns a rule that applies `rule` only if the caller is the user's code.

    This is for constructors: a class must keep its identity, so the user's code cannot get another version of it.
    """

    def call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return rule(function, args, kwargs) if is_user_frame(sys._getframe(2)) else function(*args, **kwargs)

    return call


def _dtype_constructor_rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for `np.dtype(...)`. The classes of single dtypes share its metaclass, and take other arguments."""
    if args[0] is np.dtype:
        return rules.typed(function, (args[0], *map(widths.desktop_dtype, args[1:2]), *args[2:]), kwargs)
    return function(*args, **kwargs)


def _vectorize_rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for `np.vectorize(...)`, whose `otypes` is a list of dtypes."""
    call = Call(function, args, kwargs)
    call.change("otypes", lambda types: [*map(widths.desktop_dtype, types)] if type(types) in (list, tuple) else types)
    return call.invoke()
