"""Makes Python functions behave like built-in ones, for the patches that replace or supply a C function."""

from collections.abc import Callable
from types import ModuleType
from typing import Any


class Builtin(staticmethod):  # type: ignore[type-arg]
    """Wraps a function so that, like a C function, it gets no `self` when it is an attribute of a class."""

    def __reduce__(self) -> str:
        return str(self.__name__)

    def __repr__(self) -> str:
        return f"<built-in function {self.__name__}>"


def provide(module: ModuleType, **functions: Callable[..., Any]) -> None:
    """Sets each function as an attribute of `module`, named so that it pickles as that attribute."""
    for name, function in functions.items():
        builtin = Builtin(function)
        vars(builtin).update(__module__=module.__name__, __name__=name, __qualname__=name)
        setattr(module, name, builtin)
