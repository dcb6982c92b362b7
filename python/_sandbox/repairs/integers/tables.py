"""pandas. It infers int64 everywhere, but leaves to numpy what `int` means and how some totals accumulate."""

from typing import Any

import numpy as np

from . import patching, rules
from .patching import Function


def _naming_dtype(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args and (args[0] is int or type(args[0]) is str):
        args = (rules.desktop_dtype(args[0]), *args[1:])
    return function(*args, **kwargs)


def adapt_dtypes(common: Any) -> None:
    """Runs before the rest of pandas imports this function by name."""
    common.pandas_dtype = patching.under(_naming_dtype, common.pandas_dtype)


def _accumulating(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return rules.widening(function, args, kwargs) if args[1] in (np.cumsum, np.cumprod) else function(*args, **kwargs)


def adapt_pandas(pandas: Any) -> None:
    nanops = pandas.core.nanops
    nanops.nanprod = patching.under(rules.widening, nanops.nanprod)
    nanops.na_accum_func = patching.under(_accumulating, nanops.na_accum_func)
    # The nullable dtypes.
    for module, names in {"masked_reductions": ["sum", "prod"], "masked_accumulations": ["cumsum", "cumprod"]}.items():
        members = vars(getattr(pandas.core.array_algos, module))
        members.update({name: patching.under(rules.widening, members[name]) for name in names})
    for kind in (pandas.Series, pandas.DataFrame, pandas.Index):
        patching.adapt_methods(kind, {rules.naming_types: "to_numpy"})
    for kind in (pandas.Series, pandas.Index):
        patching.adapt_methods(kind, {rules.counting: "argmax argmin"})
