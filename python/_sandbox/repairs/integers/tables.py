"""Patches pandas for an `intp` of 32 bits: the dtype names that it reads, its trial casts, and the indices it returns.

A function that takes `(function, args, kwargs)` is a wrapper around `function` (a "rule" of patching.py).
"""

from typing import Any

import numpy as np

from . import patching, rules
from .calls import Call
from .patching import Function
from .widening import needs_64_bits
from .widths import INT64, INTP, widen_argument


def _widen_first_argument(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = Call(function, args, kwargs)
    call.change(0, widen_argument)
    return call.invoke()


def _downcast_or_widen(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Retries a downcast with int64 if `intp` overflows. pandas gives a result its input's type if nothing is lost."""
    call = Call(function, args, kwargs)
    try:
        return call.invoke()
    except OverflowError as error:
        if not needs_64_bits(error):
            raise
    call.change("dtype", widen_argument)
    return call.invoke()


def adapt_casts(cast: Any) -> None:
    """Wraps the functions that try a cast and then compare, since a cast to `intp` raises where they expect it to wrap.

    Runs before the rest of pandas imports these functions by name.
    """

    def overflow_as_lossy(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return function(*args, **kwargs)
        except OverflowError as error:
            if not needs_64_bits(error):
                raise
            raise cast.LossySetitemError from error

    cast.np_can_hold_element = patching.wrap_with_rule(overflow_as_lossy, cast.np_can_hold_element)
    cast.find_result_type = patching.wrap_with_rule(_widen_first_argument, cast.find_result_type)
    cast.maybe_downcast_numeric = patching.wrap_with_rule(_downcast_or_widen, cast.maybe_downcast_numeric)


def adapt_algorithms(algorithms: Any) -> None:
    """Widens the input of `diff`, whose compiled loop has no overflow check."""
    algorithms.diff = patching.wrap_with_rule(_widen_first_argument, algorithms.diff)


def _convert_intc_columns(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    table = function(*args, **kwargs)
    names = [name for name, dtype in table.dtypes.items() if dtype.type is np.intc]
    # pandas skips a cast between equal dtypes.
    return table.astype(dict.fromkeys(names, INT64)).astype(dict.fromkeys(names, INTP)) if names else table


def adapt_stata(stata: Any) -> None:
    """Converts the user's int32 columns (C's `int`) to `long`, as the writer knows int32 by its class's identity."""
    stata._cast_to_stata_types = patching.wrap_with_rule(_convert_intc_columns, stata._cast_to_stata_types)


def adapt_dtypes(common: Any) -> None:
    """Wraps `pandas_dtype`. Runs before the rest of pandas imports that function by name."""
    common.pandas_dtype = patching.wrap_with_rule(rules.NamingTypes(0), common.pandas_dtype)


def adapt_pandas(pandas: Any) -> None:
    for cls in (pandas.Series, pandas.DataFrame, pandas.Index):
        patching.adapt_methods(cls, {rules.typed: "to_numpy"})
    for cls in (pandas.Series, pandas.Index):
        patching.adapt_methods(cls, {rules.counting: "argmax argmin argsort"})
