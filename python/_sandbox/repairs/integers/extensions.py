"""Adapts each compiled module as it is imported, since it was built for a numpy whose default integer has 32 bits.

The sandbox makes that default 64 bits. So the module's functions are wrapped to accept int64 arrays (narrowing.py), and
the module gets a copy of `np` that treats `dtype=int` as the 32-bit `intp`.
"""

import functools
import importlib.machinery
from types import ModuleType
from typing import Any

import numpy as np

from . import narrowing
from .patching import Function
from .widths import INTP

# The functions that make an array, each with the position of its dtype parameter.
_ARRAY_CONSTRUCTORS = {"array": 1, "asarray": 1, "ascontiguousarray": 1, "empty": 1, "full": 2, "ones": 1, "zeros": 1}
_arange = np.arange


def _reading_int_as_intp(function: Function, position: int) -> Function:
    def make(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dtype") is int:
            kwargs["dtype"] = INTP
        elif len(args) > position and args[position] is int:
            args = (*args[:position], INTP, *args[position + 1 :])
        return function(*args, **kwargs)

    return make


def _arange_of_intp(*args: Any, **kwargs: Any) -> Any:
    if kwargs.get("dtype", int) is int and all(type(each) is int and abs(each) < 2**31 for each in args):
        kwargs["dtype"] = INTP
    return _arange(*args, **kwargs)


@functools.cache
def _numpy_for_extensions() -> ModuleType:
    """Returns a copy of the numpy module in which the default integer is `intp`.

    Cython binds `np.empty(n, dtype=int)` to a C type that was fixed when the module was compiled.
    """
    members, module = vars(np), ModuleType("numpy")
    vars(module).update(members, int_=INTP.type, arange=_arange_of_intp)
    vars(module).update(
        {name: _reading_int_as_intp(members[name], position) for name, position in _ARRAY_CONSTRUCTORS.items()}
    )
    return module


def _adapt(module: Any) -> None:
    narrowing.hook_functions(module)
    # numpy's own modules do not assume a 32-bit default, and numpy.random must return int64.
    if not module.__name__.startswith("numpy."):
        members = vars(module)
        members.update({name: _numpy_for_extensions() for name, member in members.items() if member is np})


def watch_imports(_numpy: Any) -> None:
    loader: Any = importlib.machinery.ExtensionFileLoader
    original = loader.exec_module

    @functools.wraps(original)
    def exec_module(self: Any, module: Any) -> None:
        original(self, module)
        if isinstance(module, ModuleType):
            _adapt(module)

    loader.exec_module = exec_module
