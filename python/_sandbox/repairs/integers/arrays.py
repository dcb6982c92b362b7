"""Which of numpy's functions and methods follow which rule for the user's code."""

import sys
from typing import Any

import numpy as np

from ...hooks import is_users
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

_ALIASES = {"int32": np.intc, "intp": np.int64, "long": np.int64, "uintp": np.uint64, "ulong": np.uint64}

_METHODS: dict[Rule, str] = {
    rules.typed: "cumprod cumsum prod sum trace view",
    rules.casting: "astype",
    rules.counting: "argmax argmin argpartition argsort nonzero searchsorted",
}


def adapt_numpy(numpy: Any) -> None:
    patching.redirect_warnings()
    patching.adapt_module(numpy, _FUNCTIONS, **_ALIASES)
    patching.adapt_calls(numpy, rules.typed, _UFUNCS)
    patching.adapt_methods(np.ufunc, {rules.typed: "accumulate outer reduce reduceat"})
    patching.adapt_methods(np.ndarray, _METHODS)
    patching.adapt_methods(np.generic, {rules.typed: "astype"})
    patching.force(type(np.dtype), "__call__", patching.under(_if_users(_naming_dtype), type.__call__))
    np.matrix.__new__ = staticmethod(patching.under(_if_users(rules.typed), np.matrix.__new__))
    np.vectorize.__init__ = patching.under(_naming_otypes, np.vectorize.__init__)
    np.iinfo.__init__ = patching.under(_if_users(NamingTypes(1)), np.iinfo.__init__)


def adapt_masked(ma: Any) -> None:
    patching.adapt_module(ma, {rules.typed: "array asarray empty masked_all ones zeros"})
    ma.MaskedArray.__new__ = staticmethod(patching.under(_if_users(rules.typed), ma.MaskedArray.__new__))
    patching.adapt_methods(ma.MaskedArray, {rules.typed: "cumprod cumsum prod sum view"})
    patching.adapt_methods(ma.MaskedArray, {rules.counting: "argmax argmin argpartition argsort count nonzero"})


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


def _naming_otypes(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = Call(function, args, kwargs)
    call.change("otypes", lambda types: [*map(widths.desktop_dtype, types)] if type(types) in (list, tuple) else types)
    return call.make()
