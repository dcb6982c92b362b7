"""pandas. It infers int64 everywhere, but leaves to numpy what `int` means and how some totals accumulate."""

from typing import Any

import numpy as np

from . import patching, rules
from .calls import Call
from .patching import Function


def adapt_dtypes(common: Any) -> None:
    """Runs before the rest of pandas imports this function by name."""
    common.pandas_dtype = patching.under(rules.NamingTypes(0), common.pandas_dtype)


def _accumulating(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_total = Call(function, args, kwargs).get(1) in (np.cumsum, np.cumprod)
    return rules.widening(function, args, kwargs) if is_total else function(*args, **kwargs)


def adapt_pandas(pandas: Any) -> None:
    nanops = pandas.core.nanops
    nanops.nanprod = patching.under(rules.widening, nanops.nanprod)
    nanops.na_accum_func = patching.under(_accumulating, nanops.na_accum_func)
    # The nullable dtypes.
    for module, names in {"masked_reductions": ["sum", "prod"], "masked_accumulations": ["cumsum", "cumprod"]}.items():
        members = vars(getattr(pandas.core.array_algos, module))
        members.update({name: patching.under(rules.widening, members[name]) for name in names})
    for kind in (pandas.Series, pandas.DataFrame, pandas.Index):
        patching.adapt_methods(kind, {rules.typed: "to_numpy"})
    for kind in (pandas.Series, pandas.Index):
        patching.adapt_methods(kind, {rules.counting: "argmax argmin argsort"})
