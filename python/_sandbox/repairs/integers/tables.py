"""The names of dtypes that pandas reads, and the positions that it gives the user's code."""

from typing import Any

from . import patching, rules


def adapt_dtypes(common: Any) -> None:
    """Runs before the rest of pandas imports this function by name."""
    common.pandas_dtype = patching.under(rules.NamingTypes(0), common.pandas_dtype)


def adapt_pandas(pandas: Any) -> None:
    for kind in (pandas.Series, pandas.DataFrame, pandas.Index):
        patching.adapt_methods(kind, {rules.typed: "to_numpy"})
    for kind in (pandas.Series, pandas.Index):
        patching.adapt_methods(kind, {rules.counting: "argmax argmin argsort"})
