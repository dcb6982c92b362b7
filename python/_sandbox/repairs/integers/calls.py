"""A call whose arguments can be read and changed, whether they were given by position or by keyword."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .patching import Function

# A parameter's name, or its place in the signature.
type Parameter = str | int

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
# Those that state no signature, or none that names their parameters.
_UNSTATED = {"fromstring": ("string", "dtype"), "view": ("self", "dtype")}


@functools.cache
def positional_names(function: Function) -> tuple[str, ...]:
    if (name := getattr(function, "__name__", None)) in _UNSTATED:
        return _UNSTATED[name]
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return ()
    return tuple(parameter.name for parameter in parameters if parameter.kind in _POSITIONAL)


class Call:
    """It keeps the shape that the caller gave it, so a wrong call still gets the original's own error."""

    __slots__ = ("args", "function", "kwargs")

    def __init__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, list(args), kwargs

    def _find(self, parameter: Parameter) -> tuple[Any, Any] | None:
        """The list or the dictionary that holds the argument, and its key there."""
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
        place = self._find(parameter)
        return default if place is None else place[0][place[1]]

    def set(self, name: str, value: Any) -> None:
        holder, key = self._find(name) or (self.kwargs, name)
        holder[key] = value

    def change(self, parameter: Parameter, convert: Callable[[Any], Any]) -> None:
        """Does nothing if that argument was not given."""
        if place := self._find(parameter):
            holder, key = place
            holder[key] = convert(holder[key])

    def make(self) -> Any:
        return self.function(*self.args, **self.kwargs)
