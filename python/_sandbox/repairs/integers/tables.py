"""The names of dtypes that pandas reads, its trial casts, and the positions that it gives the user's code."""

from typing import Any

import numpy as np

from . import patching, rules
from .calls import Call
from .patching import Function
from .widening import needs_64_bits
from .widths import INT64, INTP, widen_argument


def _widening_first(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    call = Call(function, args, kwargs)
    call.change(0, widen_argument)
    return call.make()


def _downcasting(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """pandas gives a result the type of its input, if a trial cast loses nothing."""
    call = Call(function, args, kwargs)
    try:
        return call.make()
    except OverflowError as error:
        if not needs_64_bits(error):
            raise
    call.change("dtype", widen_argument)
    return call.make()


def adapt_casts(cast: Any) -> None:
    """pandas tries a cast and then compares, where a cast to `intp` raises. Runs before it imports these by name."""

    def holding(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return function(*args, **kwargs)
        except OverflowError as error:
            if not needs_64_bits(error):
                raise
            raise cast.LossySetitemError from error

    cast.np_can_hold_element = patching.under(holding, cast.np_can_hold_element)
    cast.find_result_type = patching.under(_widening_first, cast.find_result_type)
    cast.maybe_downcast_numeric = patching.under(_downcasting, cast.maybe_downcast_numeric)


def adapt_algorithms(algorithms: Any) -> None:
    """Nothing checks the compiled loop of `diff`."""
    algorithms.diff = patching.under(_widening_first, algorithms.diff)


def _with_librarys_int32(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    table = function(*args, **kwargs)
    names = [name for name, dtype in table.dtypes.items() if dtype.type is np.intc]
    # pandas skips a cast between equal dtypes.
    return table.astype(dict.fromkeys(names, INT64)).astype(dict.fromkeys(names, INTP)) if names else table


def adapt_stata(stata: Any) -> None:
    """The writer knows int32 by the identity of its class."""
    stata._cast_to_stata_types = patching.under(_with_librarys_int32, stata._cast_to_stata_types)


def adapt_dtypes(common: Any) -> None:
    """Runs before the rest of pandas imports this function by name."""
    common.pandas_dtype = patching.under(rules.NamingTypes(0), common.pandas_dtype)


def adapt_pandas(pandas: Any) -> None:
    for kind in (pandas.Series, pandas.DataFrame, pandas.Index):
        patching.adapt_methods(kind, {rules.typed: "to_numpy"})
    for kind in (pandas.Series, pandas.Index):
        patching.adapt_methods(kind, {rules.counting: "argmax argmin argsort"})
