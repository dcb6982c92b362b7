"""Random integers with 64 bits. A seed gives the values that it gives on a desktop."""

from typing import Any

from . import patching, rules, widths
from .calls import Call
from .indices import Narrowing
from .patching import Function, Rule

_COUNTS = "binomial geometric hypergeometric logseries multinomial negative_binomial poisson zipf"


def _randint(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_int = Call(function, args, kwargs).get("dtype", int) is int
    return _plain_if(is_int, rules.indexing(function, args, kwargs))


def _integers(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_int = Call(function, args, kwargs).get("dtype") is int
    return _plain_if(is_int, rules.typed(function, args, kwargs))


def _plain_if(is_int: bool, draw: Any) -> Any:
    """A single draw whose dtype is `int` is Python's integer."""
    return int(draw) if is_int and type(draw) is widths.INT64.type else draw


class _Drawing:
    """For a function that draws from the data at this place, or from the range that an integer there gives."""

    def __init__(self, place: int) -> None:
        self._place = place

    def __call__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(function, args, kwargs)
        call.change(self._place, widths.operand)
        is_range = isinstance(call.get(self._place), widths.INTEGERS)
        result = call.make()
        return widths.widen(result) if is_range else result


def adapt_random(random: Any) -> None:
    # The legacy generator takes these parameters as C's `long`. Their places count `self`.
    for name, rule in {"binomial": Narrowing(1), "hypergeometric": Narrowing(1, 2, 3)}.items():
        patching.force(random.RandomState, name, patching.under(rule, getattr(random.RandomState, name)))
        setattr(random, name, getattr(random.mtrand._rand, name))

    legacy: dict[Rule, str] = {_randint: "randint", rules.counting: _COUNTS}
    modern: dict[Rule, str] = {_integers: "integers", rules.counting: "multinomial"}
    patching.adapt_module(random, {**legacy, _Drawing(0): "choice permutation"})
    patching.adapt_methods(random.RandomState, {**legacy, _Drawing(1): "choice permutation"})
    patching.adapt_methods(random.Generator, {**modern, _Drawing(1): "choice permutation permuted"})
