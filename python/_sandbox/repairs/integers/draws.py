"""Gives `numpy.random` 64-bit integers, in the user's code and in libraries. A seed gives a desktop's values.

`RandomState` computes in C's `long`, which has 32 bits here. Where its parameters could make that overflow, the same
algorithm is run on the same stream in 64 bits: by `Generator` if it shares the algorithm, and otherwise in this file.

A "rule" is a wrapper that takes the original function and a call's arguments (patching.py).
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import patching, rules, widths
from .calls import Call
from .patching import Function, Rule

_LONG_MAX = 2**31 - 1
# Below this, no count of trials and no mean makes a sampler's intermediate values overflow.
_SAFE_COUNT = 2**24
# No uniform draw is nearer to 1 than 2**-53. So from these parameters on, no draw reaches 2**31.
_SAFE_GEOMETRIC, _SAFE_ZIPF = 2e-8, 2.75


def _generator(state: Any) -> Any:
    """Returns a `Generator` that draws from the same stream as the `RandomState`."""
    return np.random.Generator(state._bit_generator)


def _unwrap_single_draw(draws: Any, size: Any) -> Any:
    """Returns a single draw as a Python `int`, as numpy does, and an array of draws unchanged."""
    return int(draws) if size is None and draws.ndim == 0 else draws


def _broadcast(size: Any, *parameters: Any) -> list[Any]:
    arrays = [np.asarray(each, float) for each in parameters]
    return list(np.broadcast_arrays(*arrays)) if size is None else [np.broadcast_to(each, size) for each in arrays]


def _binomial(state: Any, n: Any, p: Any, size: Any = None) -> Any:
    return _generator(state).binomial(n, p, size)


def _multinomial(state: Any, n: Any, pvals: Any, size: Any = None) -> Any:
    return _generator(state).multinomial(n, pvals, size)


def _poisson(state: Any, lam: Any = 1.0, size: Any = None) -> Any:
    return _generator(state).poisson(lam, size)


def _negative_binomial(state: Any, n: Any, p: Any, size: Any = None) -> Any:
    """Makes a Poisson draw whose mean is a gamma draw."""
    n, p = _broadcast(size, n, p)
    poisson = _generator(state).poisson
    draws = [poisson(state.gamma(count, (1 - chance) / chance)) for count, chance in zip(n.flat, p.flat, strict=True)]
    return _unwrap_single_draw(np.array(draws, np.int64).reshape(n.shape), size)


def _geometric(state: Any, p: Any, size: Any = None) -> Any:
    """Inverts the distribution function at one uniform draw each."""
    [p] = _broadcast(size, p)
    with np.errstate(all="ignore"):
        draws = np.where(p == 1, 1, np.ceil(np.log1p(-state.random_sample(p.shape)) / np.log(1 - p)))
        return _unwrap_single_draw(draws.astype(np.int64), size)


def _zipf_draws(state: Any, a: float, count: int) -> Any:
    """Draws by Devroye's rejection method. A round draws only as many candidates as are lacking, so none is wasted."""
    rounds, b = [np.empty(0)], 2 ** (a - 1)
    while count:
        u, v = state.random_sample((count, 2)).T
        with np.errstate(all="ignore"):
            x = np.floor((1 - u) ** (-1 / (a - 1)))
            t = (1 + 1 / x) ** (a - 1)
            rounds.append(x[(x <= 2.0**63) & (v * x * (t - 1) / (b - 1) <= t / b)])
        count -= len(rounds[-1])
    return np.concatenate(rounds).astype(np.int64)


def _zipf(state: Any, a: Any, size: Any = None) -> Any:
    [each] = _broadcast(size, a)
    if np.size(a) == 1:
        draws = _zipf_draws(state, np.asarray(a, float).item(), each.size)
    else:
        draws = np.array([_zipf_draws(state, exponent, 1) for exponent in each.flat], np.int64)
    return _unwrap_single_draw(draws.reshape(each.shape), size)


def _refuse_hypergeometric(*_: Any, **__: Any) -> Any:
    raise OverflowError("RandomState.hypergeometric takes fewer than 2**31 items in WebAssembly")


def _refuse_noncentral(*_: Any, **__: Any) -> Any:
    raise OverflowError("this non-centrality needs a Poisson draw beyond 32 bits. Use np.random.default_rng()")


# By method of `RandomState`: how many parameters the test takes, a test of whether those parameters need 64 bits, and
# the sampler to use if they do.
_WIDE_SAMPLERS: dict[str, tuple[int, Callable[..., Any], Function]] = {
    "binomial": (1, lambda n: n > _SAFE_COUNT, _binomial),
    "multinomial": (1, lambda n: n > _SAFE_COUNT, _multinomial),
    "poisson": (1, lambda mean: mean > _SAFE_COUNT, _poisson),
    "negative_binomial": (2, lambda n, p: (n > 0) & (p > 0) & (n + 40 > p * _SAFE_COUNT * 16), _negative_binomial),
    "geometric": (1, lambda p: (p > 0) & (p < _SAFE_GEOMETRIC), _geometric),
    "zipf": (1, lambda a: (a > 1) & (a < _SAFE_ZIPF), _zipf),
    "hypergeometric": (2, lambda good, bad: good + bad >= _LONG_MAX, _refuse_hypergeometric),
    "noncentral_chisquare": (2, lambda freedom, shift: (freedom <= 1) & (shift > 2**30), _refuse_noncentral),
    "noncentral_f": (3, lambda freedom, _, shift: (freedom <= 1) & (shift > 2**30), _refuse_noncentral),
}


def _sampler_rule(name: str) -> Rule:
    """Returns the rule for a method in `_WIDE_SAMPLERS`."""
    count, needs_64_bits, wide_sampler = _WIDE_SAMPLERS[name]

    def rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(function, args, kwargs)
        parameters = [call.get(index + 1, 1) for index in range(count)]
        try:
            is_wide = needs_64_bits(*(each if type(each) in (int, float) else np.asarray(each) for each in parameters))
        except TypeError, ValueError:
            # The original method reports what is wrong with the parameters.
            is_wide = False
        if not (is_wide if type(is_wide) is bool else is_wide.any()):
            return widths.widen(call.invoke())
        if name in ("negative_binomial", "geometric", "zipf"):
            _validate(function, args, kwargs)
        return wide_sampler(*args, **kwargs)

    return rule


@functools.cache
def _spare_state() -> Any:
    return np.random.RandomState(0)


def _validate(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Raises the original's own error for a wrong call, by making it on a generator that nobody else uses."""
    function(_spare_state(), *args[1:], **kwargs)


def _logseries_rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    draws = function(*args, **kwargs)
    if np.any(draws == _LONG_MAX):
        raise OverflowError("a draw does not fit in 32 bits. Use np.random.default_rng().logseries")
    return widths.widen(draws)


def _randint_rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for `randint`, the one place where numpy reads `int` as C's `long`.

    A single such draw is a Python `int`.
    """
    call = Call(function, args, kwargs)
    dtype = call.get("dtype", int)
    call.set("dtype", widths.INT64 if dtype is int else widths.desktop_dtype(dtype))
    draws = call.invoke()
    return int(draws) if dtype is int and type(draws) is np.int64 else draws


def _tomaxint(state: Any, size: Any = None) -> Any:
    return _unwrap_single_draw(
        (_generator(state).integers(2**64, size=size, dtype=np.uint64) >> 1).astype(np.int64), size
    )


def _choice_rule(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The rule for `Generator.choice`.

    Without replacement, the original counts in `intp`, and never ends if there are 2**31 items or more.
    """
    call = Call(function, args, kwargs)
    items, size = call.get(1), call.get("size")
    is_count = isinstance(items, (int, np.integer)) or (isinstance(items, np.ndarray) and items.ndim == 0)
    if call.get("replace", True) or call.get("p") is not None or not (is_count and items > _LONG_MAX):
        return call.invoke()
    generator, items = args[0], operator.index(items)
    draws = np.empty(() if size is None else size, np.int64)
    # Floyd's algorithm, and then a shuffle.
    bounds = np.arange(items - draws.size, items)
    chosen: dict[int, None] = {}
    for bound, draw in zip(bounds.tolist(), generator.integers(bounds, endpoint=True).tolist(), strict=True):
        chosen[bound if draw in chosen else draw] = None
    order = list(chosen)
    if call.get("shuffle", True):
        indices = np.arange(draws.size - 1, 0, -1)
        for index, other in zip(indices.tolist(), generator.integers(indices, endpoint=True).tolist(), strict=True):
            order[index], order[other] = order[other], order[index]
    draws.flat = order
    return _unwrap_single_draw(draws, size)


def adapt_random(random: Any) -> None:
    legacy = {name: _sampler_rule(name) for name in _WIDE_SAMPLERS} | {
        "logseries": _logseries_rule,
        "randint": _randint_rule,
    }
    for name, rule in legacy.items():
        patching.set_type_attribute(
            random.RandomState, name, patching.wrap_with_rule(rule, getattr(random.RandomState, name))
        )
        for module in (random, random.mtrand):
            setattr(module, name, getattr(random.mtrand._rand, name))
    patching.set_type_attribute(random.RandomState, "tomaxint", functools.wraps(random.RandomState.tomaxint)(_tomaxint))
    patching.set_type_attribute(
        random.Generator, "choice", patching.wrap_with_rule(_choice_rule, random.Generator.choice)
    )
    index_rules: dict[Rule, str] = {rules.counting: "choice permutation"}
    patching.adapt_module(random, index_rules)
    patching.adapt_methods(random.RandomState, index_rules)
    patching.adapt_methods(random.Generator, {rules.typed: "integers"})
