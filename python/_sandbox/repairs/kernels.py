"""Makes numpy's products and its default sort use native kernels: routines that run outside WebAssembly.

js/numpy/kernels/loops.js makes the C functions that pass large inputs to the kernels.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from .. import hooks, host
from .numpy_abi import ARG_QUICKSORT, DOT, QUICKSORT, function_of, loop_of, pointer

# With fewer items than this in the operands, a kernel does not repay the cost of reaching it.
_MIN_KERNEL_ITEMS = 1024
# How many pointers a dispatcher of `__array_function__` holds, with its header.
_DISPATCHER_POINTERS = 8


@functools.cache
def _replace_loops(numpy: Any) -> None:
    for name in "matmul", "matvec", "vecmat", "vecdot":
        for code in "fd":
            loop = loop_of(vars(numpy)[name], f"{code}{code}->{code}")
            loop.value = host.js.multiplyNatively(name, numpy.dtype(code).itemsize, loop.value)
        loop = loop_of(vars(numpy)[name], "FF->F")
        loop.value = host.js.widenComplexProduct(name, loop.value)
    for code in "fF":
        function = function_of(numpy, code, DOT)
        function.value = host.js.widenDot(code, function.value)
    for code in "fdilqILQ":
        for index, make_replacement in (QUICKSORT, host.js.sortNatively), (ARG_QUICKSORT, host.js.argsortNatively):
            function = function_of(numpy, code, index)
            function.value = make_replacement(numpy.dtype(code).str[1:], function.value)


def _through_matmul(numpy: Any, original: Callable[..., Any], is_inner: bool = False) -> Callable[..., Any]:
    """Wraps `dot` or `inner` so that large, plain calls go to `matmul`, which has a kernel.

    Without BLAS, the originals make their result one item at a time.
    """
    array, matmul, result_type = numpy.ndarray, vars(numpy)["matmul"], vars(numpy)["result_type"]

    def multiply(left: Any, right: Any, out: Any = None) -> Any:
        """Returns the product, or None if the original must compute it, and so raise or warn in its own words."""
        if not (left.ndim and 1 <= right.ndim <= 2 and left.dtype.kind in "biuf" and right.dtype.kind in "biuf"):
            return None
        if (dtype := result_type(left, right)).char not in "fd" or left.shape[-1] != right.shape[0]:
            return None
        is_usable_out = type(out) is array and out.flags.carray and out.dtype == dtype and out.ndim
        if out is not None and not (is_usable_out and out.shape == left.shape[:-1] + right.shape[1:]):
            return None
        try:
            with numpy.errstate(over="raise", invalid="raise"):
                result = matmul(left, right, order="C")
        except FloatingPointError:
            return None
        if out is not None:
            out[...] = result
        return result if out is None else out

    @functools.wraps(original)
    def product(*args: Any, **kwargs: Any) -> Any:
        if (
            len(args) >= 2
            and type(args[0]) is array is type(args[1])
            and args[0].size + args[1].size >= _MIN_KERNEL_ITEMS
        ):
            outs = [*args[2:], *kwargs.values()]
            is_plain = len(outs) <= (0 if is_inner else 1) and kwargs.keys() <= {"out"}
            right = args[1].T if is_inner else args[1]
            if is_plain and (result := multiply(args[0], right, *outs)) is not None:
                return result
        return original(*args, **kwargs)

    return product


def _through_vecdot(numpy: Any, original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `vdot` so that large complex64 calls go to `vecdot`.

    `vdot` has a loop of its own for complex64, whose long sums drift and which is in no table that could be patched.
    """

    @functools.wraps(original)
    def vdot(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 2 and not kwargs and all(isinstance(each, numpy.ndarray) for each in args):
            left, right = map(numpy.asarray, args)
            are_numbers = left.dtype.kind in "biufc" and right.dtype.kind in "biufc"
            if (
                left.size == right.size >= _MIN_KERNEL_ITEMS
                and are_numbers
                and numpy.result_type(left, right).char == "F"
            ):
                # `vdot` reports no floating-point errors.
                with numpy.errstate(all="ignore"):
                    return numpy.vecdot(left.ravel(), right.ravel())
        return original(*args, **kwargs)

    return vdot


@functools.cache
def _replace_dot(numpy: Any) -> None:
    """Replaces the function inside `dot`, `inner` and `vdot`, since numpy's modules hold these objects themselves."""
    from .integers.patching import set_type_attribute

    wrappers: dict[str, Callable[..., Callable[..., Any]]] = {
        "dot": _through_matmul,
        "inner": functools.partial(_through_matmul, is_inner=True),
        "vdot": _through_vecdot,
    }
    for name, wrap in wrappers.items():
        dispatcher = vars(numpy)[name]
        original = dispatcher._implementation
        fields = [pointer(id(dispatcher), index) for index in range(_DISPATCHER_POINTERS)]
        [field] = [field for field in fields if field.value == id(original)]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(wrapper := wrap(numpy, original)))
        field.value = id(wrapper)
    set_type_attribute(numpy.ndarray, "dot", _through_matmul(numpy, numpy.ndarray.dot))


def install() -> None:
    hooks.after_import("numpy")(_replace_loops)
    hooks.after_import("numpy")(_replace_dot)
