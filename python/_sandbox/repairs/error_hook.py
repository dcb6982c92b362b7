"""Lets Python handle the exceptions of a C function, at no noticeable cost to calls that succeed.

The repairs in integers/ use this to retry a failed call with another integer width. js/wasm/error_hook.js wraps the C
function.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from .. import host
from .numpy_abi import object_at, pointer

# A handler takes the exception, the C function's `self`, and the call's arguments and keywords. It returns the call's
# result, or the exception itself to have that raised after all.
type Handler = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]

# The positions, in pointers, of the PyMethodDef in a built-in function and in a method's descriptor.
_FUNCTION_DEFINITION, _METHOD_DEFINITION = 2, 5
# The positions of the C function and of its flags in a PyMethodDef.
_IMPLEMENTATION, _FLAGS = 1, 2
_METH_KEYWORDS, _METH_FASTCALL = 0x2, 0x80
_VECTORCALL_ARGUMENTS_OFFSET = 1 << 31

# The exception type and the callback, by the address of each hooked C function. This table keeps them alive, as the
# hook holds only their addresses.
_hooks: dict[int, tuple[type[Exception], Callable[..., Any]]] = {}


def hook_function(address: int, arity: int, error_type: type[Exception], receive: Callable[..., Any]) -> None:
    """Calls `receive` when the C function at `address` raises `error_type`. A function keeps its first hook.

    `receive` takes the exception, and then the C function's `arity` parameters as integers.
    """
    if address not in _hooks:
        _hooks[address] = error_type, receive
        host.js.hookErrors(address, arity, id(error_type), id(receive))


def hook_vectorcall(address: int, error_type: type[Exception], handler: Handler, *, has_keywords: bool = True) -> None:
    """Hooks a C function that takes its arguments as an array."""

    def receive(error: Exception, self: int, array: int, count: int, names: int = 0) -> Any:
        count &= ~_VECTORCALL_ARGUMENTS_OFFSET
        keywords = object_at(names) or ()
        values = [object_at(pointer(array, index).value) for index in range(count + len(keywords))]
        return handler(error, object_at(self), tuple(values[:count]), dict(zip(keywords, values[count:], strict=True)))

    hook_function(address, 3 + has_keywords, error_type, receive)


def hook_call(address: int, error_type: type[Exception], handler: Handler, *, has_keywords: bool = True) -> None:
    """Hooks a C function that takes its arguments as a tuple."""

    def receive(error: Exception, self: int, args: int, kwargs: int = 0) -> Any:
        return handler(error, object_at(self), object_at(args), dict(object_at(kwargs) or {}))

    hook_function(address, 2 + has_keywords, error_type, receive)


def hook_builtin(function: Any, error_type: type[Exception], handler: Handler) -> None:
    """Hooks a built-in function or method that takes several arguments."""
    is_method = hasattr(function, "__objclass__")
    definition = pointer(id(function), _METHOD_DEFINITION if is_method else _FUNCTION_DEFINITION).value
    assert ctypes.string_at(pointer(definition, 0).value) == function.__name__.encode()
    flags = pointer(definition, _FLAGS).value
    hook = hook_vectorcall if flags & _METH_FASTCALL else hook_call
    hook(pointer(definition, _IMPLEMENTATION).value, error_type, handler, has_keywords=bool(flags & _METH_KEYWORDS))
