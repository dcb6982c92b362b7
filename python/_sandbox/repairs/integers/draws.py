"""Random integers with 64 bits. A seed gives the values that it gives on a desktop."""

from typing import Any

from . import indices, patching, rules
from .patching import Function, Rule

_COUNTS = "binomial geometric hypergeometric logseries multinomial negative_binomial poisson zipf"


def _randint(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if len(args) > 3 or kwargs.get("dtype", int) is not int:
        return rules.typed(function, args, kwargs)
    result = function(*args, **{**kwargs, "dtype": rules.INT64})
    return int(result) if type(result) is rules.INT64.type else result


def _as_method(rule: Rule) -> Rule:
    """Hides the generator from a rule that judges a call by its arguments."""
    return lambda function, args, kwargs: rule(function.__get__(args[0]), args[1:], kwargs)


def adapt_random(random: Any) -> None:
    # The legacy generator takes these parameters as C's `long`.
    for name, parameters in {"binomial": ["n"], "hypergeometric": ["ngood", "nbad", "nsample"]}.items():
        rule = indices.narrowing(**{parameter: at for at, parameter in enumerate(parameters, 1)})
        patching.force(random.RandomState, name, patching.under(rule, getattr(random.RandomState, name)))
        setattr(random, name, getattr(random.mtrand._rand, name))

    legacy: dict[Rule, str] = {_randint: "randint", rules.building: "choice permutation", rules.counting: _COUNTS}
    modern: dict[Rule, str] = {
        rules.typed: "integers",
        rules.building: "choice permutation permuted",
        rules.counting: "multinomial",
    }
    patching.adapt_module(random, legacy)
    for kind, table in ((random.RandomState, legacy), (random.Generator, modern)):
        patching.adapt_methods(kind, {_as_method(rule): names for rule, names in table.items()})
