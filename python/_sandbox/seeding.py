"""Gives each copy of a Python its own random numbers: a new session, a child process and a fork.

Only generators that nobody seeded are seeded again. One that the code seeded, or whose state it set, goes on as it was.
"""

import functools
import gc
import os
import random
import sys
import weakref
from collections.abc import Callable
from typing import Any

from . import hooks

# numpy draws 128 bits for a generator that is given no seed. The lowest of those are replaced by `_tag`, by which
# such a generator is known later without a list of them all.
_TAG_BITS = 32
_tag = 0
_unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()
_is_numpys_global_unseeded = True


def _after(original: Callable[..., Any], record: Callable[..., None]) -> Callable[..., Any]:
    """`record` gets the same arguments, once `original` has accepted them."""

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        record(*arguments, **options)
        return result

    return wrapper


def _record_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    # A subclass may be unhashable.
    if type(self).__hash__ is object.__hash__:
        (_unseeded.add if a is None else _unseeded.discard)(self)


def _record_numpys_seed(seed: Any = None) -> None:
    global _is_numpys_global_unseeded
    _is_numpys_global_unseeded = seed is None


def _watch_numpy(module: Any) -> None:
    module.seed = _after(module.seed, _record_numpys_seed)
    for name in "set_state", "set_bit_generator":
        setattr(module, name, _after(getattr(module, name), lambda *_, **__: _record_numpys_seed(True)))
    draw = module.bit_generator.randbits
    module.bit_generator.randbits = lambda bits: draw(bits) >> _TAG_BITS << _TAG_BITS | _tag


def install() -> None:
    generator_class: Any = random.Random
    generator_class.seed = _after(generator_class.seed, _record_seed)
    generator_class.setstate = _after(generator_class.setstate, lambda self, state: _record_seed(self, state))
    shared = vars(random)["_inst"]
    vars(random).update(seed=shared.seed, setstate=shared.setstate)
    hooks.after_import("numpy.random")(_watch_numpy)


def reseed_template() -> None:
    """For a new session or a child. The global generators start unseeded, whatever a template's imports did."""
    global _tag, _is_numpys_global_unseeded
    _tag, _is_numpys_global_unseeded = int.from_bytes(os.urandom(_TAG_BITS // 8)), True
    _unseeded.add(vars(random)["_inst"])
    _reseed_known()


def reseed_fork() -> None:
    _reseed_known()
    if numpy_random := sys.modules.get("numpy.random"):
        _reseed_numpys_objects(numpy_random)


def _reseed_known() -> None:
    for generator in list(_unseeded):
        generator.seed()
    if _is_numpys_global_unseeded and (numpy_random := sys.modules.get("numpy.random")):
        numpy_random.seed()
    if sqlite := sys.modules.get("_sandbox.apsw"):
        sqlite.randomness(0)
    vars(sys.modules["tempfile"])["_name_sequence"] = None
    vars(sys.modules["uuid"])["_node"] = None


def _reseed_numpys_objects(module: Any) -> None:
    def is_unseeded(bits: Any) -> bool:
        entropy = getattr(bits.seed_seq, "entropy", None)
        is_tagged = type(entropy) is int and entropy >> 64 != 0 and entropy % (1 << _TAG_BITS) == _tag
        return is_tagged and type(bits).__module__.startswith("numpy.")

    # `isinstance` would run the code of objects that pose as others.
    found = [thing for thing in gc.get_objects() if issubclass(type(thing), (module.BitGenerator, module.RandomState))]
    # The global generator has a record of its own, which also knows of `set_state`.
    shared = module.mtrand._rand
    for thing in found:
        if thing is shared or thing is shared._bit_generator:
            continue
        if isinstance(thing, module.BitGenerator) and is_unseeded(thing):
            thing.__setstate__(type(thing)().__getstate__())
        elif isinstance(thing, module.RandomState) and is_unseeded(thing._bit_generator):
            # It may hold the second of a pair of normal draws.
            thing.set_state(thing.get_state(legacy=False) | {"has_gauss": 0})
