"""`Call`, with which the wrappers in this package read and change an argument, whether positional or keyword."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .patching import Function

# A parameter's name, or its position in the signature.
type Parameter = str | int

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
# The parameters of the functions that have no signature, or none that names their parameters.
_MISSING_SIGNATURES = {"fromstring": ("string", "dtype"), "view": ("self", "dtype")}


@functools.cache
def positional_names(function: Function) -> tuple[str, ...]:
    """Returns the names of the parameters that can be given by position, or none if the signature is unknown."""
    if (name := getattr(function, "__name__", None)) in _MISSING_SIGNATURES:
        return _MISSING_SIGNATURES[name]
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return ()
    return tuple(parameter.name for parameter in parameters if parameter.kind in _POSITIONAL)


class Call:
    """A call that is yet to be made.

    Each argument stays positional or keyword as the caller gave it, so a wrong call still gets the original's own
    error.
    """

    __slots__ = ("args", "function", "kwargs")

    def __init__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, list(args), kwargs

    def _find(self, parameter: Parameter) -> tuple[Any, Any] | None:
        """Returns the list or the dictionary that holds the argument, and its key there.

        Returns None if it was not given.
        """
        if isinstance(parameter, int):
            if parameter < len(self.args):
                return self.args, parameter
            names = positional_names(self.function) if self.kwargs else ()
            return self._find(names[parameter]) if parameter < len(names) else None
        if parameter in self.kwargs:
            return self.kwargs, parameter
        # No first parameter is asked for by its name, so the commonest calls need no signature.
        given = positional_names(self.function)[: len(self.args)] if len(self.args) > 1 else ()
        return (self.args, given.index(parameter)) if parameter in given else None

    def get(self, parameter: Parameter, default: Any = None) -> Any:
        location = self._find(parameter)
        return default if location is None else location[0][location[1]]

    def set(self, name: str, value: Any) -> None:
        container, key = self._find(name) or (self.kwargs, name)
        container[key] = value

    def change(self, parameter: Parameter, convert: Callable[[Any], Any]) -> None:
        """Replaces an argument with `convert(argument)`. Does nothing if that argument was not given."""
        if location := self._find(parameter):
            container, key = location
            container[key] = convert(container[key])

    def invoke(self) -> Any:
        return self.function(*self.args, **self.kwargs)
