"""Adapts each compiled module as it is imported, since it was built for a default integer of 32 bits."""

import functools
import importlib.machinery
from types import ModuleType
from typing import Any

import numpy as np

from . import narrowing
from .patching import Function
from .widths import INTP

# By name, the functions that make an array, and the place of the dtype among their parameters.
_MAKERS = {"array": 1, "asarray": 1, "ascontiguousarray": 1, "empty": 1, "full": 2, "ones": 1, "zeros": 1}
_arange = np.arange


def _reading_int_as_intp(function: Function, place: int) -> Function:
    def make(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dtype") is int:
            kwargs["dtype"] = INTP
        elif len(args) > place and args[place] is int:
            args = (*args[:place], INTP, *args[place + 1 :])
        return function(*args, **kwargs)

    return make


def _arange_of_intp(*args: Any, **kwargs: Any) -> Any:
    if kwargs.get("dtype", int) is int and all(type(each) is int and abs(each) < 2**31 for each in args):
        kwargs["dtype"] = INTP
    return _arange(*args, **kwargs)


@functools.cache
def _numpy_as_compiled() -> ModuleType:
    """The numpy that Cython sees, which binds `np.empty(n, dtype=int)` to a C type that was fixed by the compiler."""
    members, module = vars(np), ModuleType("numpy")
    vars(module).update(members, int_=INTP.type, arange=_arange_of_intp)
    vars(module).update({name: _reading_int_as_intp(members[name], place) for name, place in _MAKERS.items()})
    return module


def _adapt(module: Any) -> None:
    narrowing.hook_functions(module)
    # numpy.random binds no default integer to a C type, and its results must have 64 bits.
    if not module.__name__.startswith("numpy."):
        members = vars(module)
        members.update({name: _numpy_as_compiled() for name, member in members.items() if member is np})


def watch_imports(_numpy: Any) -> None:
    loader: Any = importlib.machinery.ExtensionFileLoader
    original = loader.exec_module

    @functools.wraps(original)
    def exec_module(self: Any, module: Any) -> None:
        original(self, module)
        if isinstance(module, ModuleType):
            _adapt(module)

    loader.exec_module = exec_module
