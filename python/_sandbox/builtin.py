"""Python functions that stand in for ones written in C."""

from collections.abc import Callable
from types import ModuleType
from typing import Any


class Builtin(staticmethod):  # type: ignore[type-arg]
    """Like a C function, and unlike a Python one, it takes no `self` when a class holds it."""

    def __reduce__(self) -> str:
        return str(self.__name__)

    def __repr__(self) -> str:
        return f"<built-in function {self.__name__}>"


def provide(module: ModuleType, **functions: Callable[..., Any]) -> None:
    """Makes each function a member of `module`, which pickles by that name."""
    for name, function in functions.items():
        builtin = Builtin(function)
        vars(builtin).update(__module__=module.__name__, __name__=name, __qualname__=name)
        setattr(module, name, builtin)
