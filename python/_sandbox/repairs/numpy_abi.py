"""Finds the fields in which numpy keeps the addresses of its C functions, so that repairs can replace them.

kernels.py, float_errors.py, error_hook.py and integers/ use this module.
"""

import ctypes
import functools
from typing import Any

# The positions, in pointers, of PyUFuncObject.functions, and of _PyDataType_GetArrFuncs in numpy's C API.
_LOOPS, _GET_ARRAY_FUNCTIONS = 6, 365
# The positions of functions in PyArray_ArrFuncs. These and the two above are part of numpy's ABI.
DOT, QUICKSORT, ARG_QUICKSORT = 27, 33, 36
# The positions of type_resolver, vectorcall and _loops in PyUFuncObject.
TYPE_RESOLVER, VECTORCALL, _METHODS = 22, 24, 32
# The positions of fields in PyArrayMethodObject, and of that object in a bound method. These are private to numpy.
METHOD_FLAGS, GET_LOOP, STRIDED_LOOP, INDEXED_LOOP, _BOUND_METHOD = 6, 10, 12, 16, 3


def pointer(address: int, index: int) -> ctypes.c_size_t:
    """Returns the pointer-sized field at `index` of the struct or array at `address`. Its `value` can be assigned."""
    return ctypes.c_size_t.from_address(address + index * ctypes.sizeof(ctypes.c_size_t))


def loop_of(ufunc: Any, signature: str) -> ctypes.c_size_t:
    """Returns the field that holds the address of one of a ufunc's inner loops."""
    return pointer(pointer(id(ufunc), _LOOPS).value, ufunc.types.index(signature))


@functools.cache
def api(numpy: Any) -> int:
    """Returns the address of numpy's C API, the table that it offers to other compiled packages."""
    open_capsule = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
    return int(open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(numpy._core._multiarray_umath._ARRAY_API, None))


def function_of(numpy: Any, code: str, index: int) -> ctypes.c_size_t:
    """Returns the field at `index` in the PyArray_ArrFuncs of the dtype with that code."""
    functions_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object)(pointer(api(numpy), _GET_ARRAY_FUNCTIONS).value)
    return pointer(functions_of(numpy.dtype(code)), index)


def object_at(address: int) -> Any:
    """Returns the Python object at an address, or None for a null pointer."""
    return ctypes.cast(address, ctypes.py_object).value if address else None


def method_of(ufunc: Any, dtype: Any) -> int:
    """Returns the address of the PyArrayMethodObject that a ufunc uses when all its operands have this dtype."""
    methods = dict(object_at(pointer(id(ufunc), _METHODS).value))
    return id(methods[(type(dtype),) * ufunc.nargs])


def cast_method_of(numpy: Any, source: Any, target: Any) -> int:
    """Returns the address of the PyArrayMethodObject that casts between two dtypes."""
    bound = numpy._core._multiarray_umath._get_castingimpl(type(source), type(target))
    return pointer(id(bound), _BOUND_METHOD).value
