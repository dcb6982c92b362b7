"""Does arithmetic on `intp` (32 bits here) in 64 bits when 32 are too few, in the user's code and in libraries.

A call on arrays raises OverflowError (overflow.py), and is then made again with int64 arguments.
"""

import functools
import re
from typing import Any

import numpy as np

from .. import error_hook
from ..numpy_abi import VECTORCALL, pointer
from . import overflow, patching
from .calls import Call
from .patching import Function
from .widths import INT64, INTP, is_intp, widen_argument

# Matches the message of overflow.py, and numpy's messages for a large Python integer beside an `intp`.
_NEEDS_64_BITS = re.compile(
    re.escape(overflow.MESSAGE)
    + r"|Python integer \S+ out of bounds for int32|Python int too large to convert to C long"
)
# Functions of numpy's core that compute without a ufunc, and the methods of a ufunc that return a result.
_FUNCTIONS = "correlate correlate2 dot inner vdot where"
_UFUNC_METHODS = "accumulate outer reduce reduceat"
_OPERATORS = "add and divmod floordiv lshift mod mul or pow rshift sub xor"

# Adding to this zero makes an int64 several times faster than calling the class does.
_ZERO = np.int64(0)
_INTEGERS = int, np.integer, np.bool


def needs_64_bits(error: OverflowError) -> bool:
    """Returns whether the error says that a value did not fit in `intp`."""
    return bool(_NEEDS_64_BITS.fullmatch(str(error)))


def _call_in_64_bits(error: OverflowError, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Retries a call that overflowed, with int64 in place of `intp`.

    Returns `error` if 64 bits cannot help: no input is an `intp`, or the failed call may have overwritten one.
    """
    if not needs_64_bits(error):
        return error
    out = Call(function, args, kwargs).get("out")
    outputs = [*args[getattr(function, "nin", len(args)) :], *(out if type(out) is tuple else [out])]
    outputs = [each for each in outputs if isinstance(each, np.ndarray)]
    inputs = args[: getattr(function, "nin", 2)]
    arrays = [each for each in inputs if isinstance(each, np.ndarray)]
    if any(is_intp(each) or any(np.may_share_memory(each, array) for array in arrays) for each in outputs):
        return error
    wide_args = [widen_argument(each) for each in args]
    wide_kwargs = {name: widen_argument(each) for name, each in kwargs.items()}
    before, after = [*args, *kwargs.values()], [*wide_args, *wide_kwargs.values()]
    if all(old is new for old, new in zip(before, after, strict=True)):
        return error
    return function(*wide_args, **wide_kwargs)


def _retry_builtin(builtin: Any) -> None:
    def retry(error: OverflowError, self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _call_in_64_bits(error, builtin, (self, *args) if hasattr(builtin, "__objclass__") else args, kwargs)

    error_hook.hook_builtin(builtin, OverflowError, retry)


def _widen_scalar_operator(name: str) -> None:
    """Makes an `intp` scalar and another integer give an int64 at once: compiled code takes a scalar of any width."""
    narrow, wide = getattr(INTP.type, name), getattr(INT64.type, name)

    @functools.wraps(narrow)
    def operator(self: Any, other: Any, /, *modulus: Any) -> Any:
        if isinstance(other, _INTEGERS):
            return wide(_ZERO + int(self), other, *modulus)
        return narrow(self, other, *modulus)

    patching.set_type_attribute(INTP.type, name, operator)


def _widen_unary_operator(name: str) -> None:
    wide = getattr(INT64.type, name)
    patching.set_type_attribute(INTP.type, name, functools.wraps(wide)(lambda self: wide(_ZERO + int(self))))


def _defer_to_intp(name: str) -> None:
    """Makes an int32 scalar's operator defer to an `intp` operand, which it would take for its own type, and wrap."""
    original = getattr(np.intc, name)

    @functools.wraps(original)
    def operator(self: Any, other: Any, /, *modulus: Any) -> Any:
        return NotImplemented if type(other) is INTP.type else original(self, other, *modulus)

    patching.set_type_attribute(np.intc, name, operator)


def _widen_einsum(einsumfunc: Any) -> None:
    """Converts the `intp` operands of `einsum` to int64, since its loops have no overflow checks."""
    original = einsumfunc.c_einsum

    def c_einsum(*args: Any, **kwargs: Any) -> Any:
        result = original(*map(widen_argument, args), **{name: widen_argument(each) for name, each in kwargs.items()})
        out: Any = kwargs.get("out")
        if is_intp(out):
            out[...] = result
            return out
        return result

    einsumfunc.c_einsum = c_einsum


def adapt_numpy(numpy: Any) -> None:
    # Every ufunc is called through this C function, and so is every operator of an array.
    error_hook.hook_vectorcall(pointer(id(numpy.add), VECTORCALL).value, OverflowError, _call_in_64_bits)
    for name in _UFUNC_METHODS.split():
        _retry_builtin(getattr(numpy.ufunc, name))
    for name in _FUNCTIONS.split():
        _retry_builtin(getattr(numpy._core._multiarray_umath, name))
    _retry_builtin(numpy.ndarray.dot)
    for name in _OPERATORS.split():
        _widen_scalar_operator(f"__{name}__")
        _widen_scalar_operator(f"__r{name}__")
        _defer_to_intp(f"__{name}__")
    for name in ("__abs__", "__neg__"):
        _widen_unary_operator(name)
    _widen_einsum(numpy._core.einsumfunc)
