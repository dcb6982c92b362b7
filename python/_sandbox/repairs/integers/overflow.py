"""Makes arithmetic on `intp` (32 bits here), and casts to it, raise OverflowError where they would wrap.

numpy's own loops and casts are replaced with the checked ones of js/numpy/overflow.js. widening.py catches the error,
and repeats the arithmetic in 64 bits.
"""

import ctypes
from typing import Any

from ... import host
from .. import error_hook
from ..numpy_abi import (
    DOT,
    GET_LOOP,
    INDEXED_LOOP,
    METHOD_FLAGS,
    STRIDED_LOOP,
    cast_method_of,
    function_of,
    method_of,
    pointer,
)
from .widths import INT64, INTP

MESSAGE = (
    "a value does not fit in 32 bits, which is what positions and counts (intp) have in WebAssembly. "
    "If the array is yours, convert it with .astype(np.int64) first"
)

_C_MESSAGE = ctypes.create_string_buffer(MESSAGE.encode())
# The addresses of the exception type and the message that a checked loop raises.
_ERROR_ADDRESSES = id(OverflowError), ctypes.addressof(_C_MESSAGE)
_UFUNCS = """
    absolute add divmod floor_divide gcd lcm left_shift matmul matvec multiply negative power square subtract vecdot
    vecmat
"""
# The codes of the types that hold values which `intp` does not.
_WIDER_TYPES = "qQILfd"
# With this flag, numpy looks for an exception after a loop. Casts go without, as it makes indexing 3 times slower.
_REQUIRES_PYTHON = 1
# The positions, in pointers, of tp_as_mapping in a type, and of mp_subscript and mp_ass_subscript in that.
_MAPPING, _GET_ITEM, _SET_ITEM = 14, 1, 2


def check_intp(numpy: Any) -> None:
    # This is the function that simply takes a method's STRIDED_LOOP.
    get_loop = pointer(cast_method_of(numpy, INT64, INTP), GET_LOOP).value
    for name in _UFUNCS.split():
        method = method_of(getattr(numpy, name), INTP)
        pointer(method, GET_LOOP).value = get_loop
        pointer(method, STRIDED_LOOP).value = host.js.checkedLoop(name, *_ERROR_ADDRESSES)
        # `ufunc.at` would prefer this loop.
        pointer(method, INDEXED_LOOP).value = 0
        pointer(method, METHOD_FLAGS).value |= _REQUIRES_PYTHON
    function_of(numpy, INTP.char, DOT).value = host.js.checkedDot(*_ERROR_ADDRESSES)

    for source in map(numpy.dtype, _WIDER_TYPES):
        method = cast_method_of(numpy, source, INTP)
        # There is a loop for each of strided or contiguous, and aligned or not.
        for loop in [pointer(method, index) for index in range(STRIDED_LOOP, INDEXED_LOOP)]:
            loop.value = host.js.checkedCast(source.str[1:], loop.value, *_ERROR_ADDRESSES)
    # The first two loops are for aligned data. The cast from int64 is common enough to have a faster loop for that.
    method, narrow = cast_method_of(numpy, INT64, INTP), host.js.checkedLoop("narrow", *_ERROR_ADDRESSES)
    pointer(method, STRIDED_LOOP).value = pointer(method, STRIDED_LOOP + 1).value = narrow
    _report_failed_index_casts(numpy)


def _as_index_error(error: OverflowError, *_: int) -> OverflowError:
    if str(error) == MESSAGE:
        raise IndexError("an index is out of bounds: it does not fit in 32 bits")
    return error


def _report_failed_index_casts(numpy: Any) -> None:
    """Makes indexing raise if an array of indices does not fit in `intp`.

    numpy assumes that this cast cannot fail, and would return with the exception still set.
    """
    mapping = pointer(id(numpy.ndarray), _MAPPING).value
    error_hook.hook_function(pointer(mapping, _GET_ITEM).value, 2, OverflowError, _as_index_error)
    host.js.failOnError(pointer(mapping, _SET_ITEM).value, 3)
    core = numpy._core._multiarray_umath
    for function in numpy.ufunc.at, core.ravel_multi_index, core.unravel_index:
        error_hook.hook_builtin(function, OverflowError, lambda error, *_: error)
