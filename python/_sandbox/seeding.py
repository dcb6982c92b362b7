"""Gives each copy of an interpreter its own random numbers: a new session, a child process and a forked session.

`main` and programs/child.py call this module. Only generators that nobody seeded are seeded again. A generator that the
user's code seeded, or whose state that code set, continues its sequence.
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

# numpy draws 128 bits for a generator that is given no seed. The lowest `_TAG_BITS` of those bits are replaced by
# `_tag`, which identifies such a generator later without a list of all generators.
_TAG_BITS = 32
_tag = 0
_unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()
_is_numpy_global_unseeded = True


def _with_recorder(original: Callable[..., Any], record: Callable[..., None]) -> Callable[..., Any]:
    """Wraps `original` so that `record` is called with the same arguments after each call that succeeds."""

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


def _record_numpy_seed(seed: Any = None) -> None:
    global _is_numpy_global_unseeded
    _is_numpy_global_unseeded = seed is None


def _watch_numpy(module: Any) -> None:
    """Patches `numpy.random` to track whether its global generator is seeded, and to tag unseeded generators."""
    module.seed = _with_recorder(module.seed, _record_numpy_seed)
    for name in "set_state", "set_bit_generator":
        setattr(module, name, _with_recorder(getattr(module, name), lambda *_, **__: _record_numpy_seed(True)))
    draw = module.bit_generator.randbits
    module.bit_generator.randbits = lambda bits: draw(bits) >> _TAG_BITS << _TAG_BITS | _tag


def install() -> None:
    generator_class: Any = random.Random
    generator_class.seed = _with_recorder(generator_class.seed, _record_seed)
    generator_class.setstate = _with_recorder(generator_class.setstate, lambda self, state: _record_seed(self, state))
    global_generator = vars(random)["_inst"]
    vars(random).update(seed=global_generator.seed, setstate=global_generator.setstate)
    hooks.after_import("numpy.random")(_watch_numpy)


def reseed_new_interpreter() -> None:
    """Reseeds a new session or child process, which starts as a copy of a template (a prepared interpreter).

    The global generators count as unseeded, whatever the template's imports did.
    """
    global _tag, _is_numpy_global_unseeded
    _tag, _is_numpy_global_unseeded = int.from_bytes(os.urandom(_TAG_BITS // 8)), True
    _unseeded.add(vars(random)["_inst"])
    _reseed_tracked_generators()


def reseed_fork() -> None:
    """Reseeds a session that was forked from another, including the numpy generators that the user's code made."""
    _reseed_tracked_generators()
    if numpy_random := sys.modules.get("numpy.random"):
        _reseed_numpy_objects(numpy_random)


def _reseed_tracked_generators() -> None:
    """Reseeds the generators that can be found without searching the heap."""
    for generator in list(_unseeded):
        generator.seed()
    if _is_numpy_global_unseeded and (numpy_random := sys.modules.get("numpy.random")):
        numpy_random.seed()
    if sqlite := sys.modules.get("_sandbox.apsw"):
        sqlite.randomness(0)
    vars(sys.modules["tempfile"])["_name_sequence"] = None
    vars(sys.modules["uuid"])["_node"] = None


def _reseed_numpy_objects(module: Any) -> None:
    def is_unseeded(bit_generator: Any) -> bool:
        entropy = getattr(bit_generator.seed_seq, "entropy", None)
        is_tagged = type(entropy) is int and entropy >> 64 != 0 and entropy % (1 << _TAG_BITS) == _tag
        return is_tagged and type(bit_generator).__module__.startswith("numpy.")

    # `isinstance` would run the code of proxy objects that override `__class__`.
    found = [
        generator
        for generator in gc.get_objects()
        if issubclass(type(generator), (module.BitGenerator, module.RandomState))
    ]
    # `_is_numpy_global_unseeded` tracks the global generator, and also accounts for `set_state`.
    global_generator = module.mtrand._rand
    for generator in found:
        if generator is global_generator or generator is global_generator._bit_generator:
            continue
        if isinstance(generator, module.BitGenerator) and is_unseeded(generator):
            generator.__setstate__(type(generator)().__getstate__())
        elif isinstance(generator, module.RandomState) and is_unseeded(generator._bit_generator):
            # A `RandomState` may have cached the second of a pair of normal draws.
            generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})
