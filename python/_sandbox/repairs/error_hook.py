"""Lets Python handle the exceptions of a C function, at no noticeable cost to calls that succeed (js/wasm/error_hook.js)."""

import ctypes
from collections.abc import Callable
from typing import Any

from .. import host
from .numpy_abi import object_at, pointer

# Takes the exception, the C function's `self`, and the call's arguments and keywords. It returns the call's result,
# or the exception to let that stand.
type Handler = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]

# The positions, in pointers, of the PyMethodDef in a built-in function and in a method's descriptor.
_FUNCTION_DEFINITION, _METHOD_DEFINITION = 2, 5
# The positions of the C function and of its flags in a PyMethodDef.
_IMPLEMENTATION, _FLAGS = 1, 2
_METH_KEYWORDS, _METH_FASTCALL = 0x2, 0x80
_VECTORCALL_ARGUMENTS_OFFSET = 1 << 31

# By the address of each C function that has a hook. This keeps alive the objects that the hook points to.
_hooks: dict[int, tuple[type[Exception], Callable[..., Any]]] = {}


def hook_function(address: int, arity: int, kind: type[Exception], receive: Callable[..., Any]) -> None:
    """`receive` takes the exception, and then the C function's parameters as integers."""
    if address not in _hooks:
        _hooks[address] = kind, receive
        host.js.hookErrors(address, arity, id(kind), id(receive))


def hook_vectorcall(address: int, kind: type[Exception], handler: Handler, *, has_keywords: bool = True) -> None:
    """For a C function that takes its arguments as an array."""

    def receive(error: Exception, self: int, array: int, count: int, names: int = 0) -> Any:
        count &= ~_VECTORCALL_ARGUMENTS_OFFSET
        keywords = object_at(names) or ()
        values = [object_at(pointer(array, index).value) for index in range(count + len(keywords))]
        return handler(error, object_at(self), tuple(values[:count]), dict(zip(keywords, values[count:], strict=True)))

    hook_function(address, 3 + has_keywords, kind, receive)


def hook_call(address: int, kind: type[Exception], handler: Handler, *, has_keywords: bool = True) -> None:
    """For a C function that takes its arguments as a tuple."""

    def receive(error: Exception, self: int, args: int, kwargs: int = 0) -> Any:
        return handler(error, object_at(self), object_at(args), dict(object_at(kwargs) or {}))

    hook_function(address, 2 + has_keywords, kind, receive)


def hook_builtin(function: Any, kind: type[Exception], handler: Handler) -> None:
    """For a built-in function or method that takes several arguments."""
    is_method = hasattr(function, "__objclass__")
    definition = pointer(id(function), _METHOD_DEFINITION if is_method else _FUNCTION_DEFINITION).value
    assert ctypes.string_at(pointer(definition, 0).value) == function.__name__.encode()
    flags = pointer(definition, _FLAGS).value
    hook = hook_vectorcall if flags & _METH_FASTCALL else hook_call
    hook(pointer(definition, _IMPLEMENTATION).value, kind, handler, has_keywords=bool(flags & _METH_KEYWORDS))
