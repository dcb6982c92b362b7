"""Makes numpy choose a result's integer type as on a desktop, where C's `long` has 64 bits.

The functions that choose the type are replaced with those of js/numpy/promotion.js.
"""

from typing import Any

import numpy as np

from ... import host
from ..numpy_abi import TYPE_RESOLVER, api, pointer

# The positions, in pointers, of PyArray_PyLongDType in the C API, of scalar_type and dt_slots after a DType's
# PyHeapTypeObject, and of common_dtype in those slots.
_PYTHON_INT, _SCALAR_TYPE, _SLOTS, _COMMON_DTYPE = 355, 2, 5, 3
_LONG_ARRAY, _INT64_ARRAY = np.zeros(1, "l"), np.zeros(1, "q")


def adapt_numpy(numpy: Any) -> None:
    _promote_booleans(numpy)
    # Other libraries' ufuncs have numpy's default resolver, which is among these.
    ufuncs = [each for each in vars(numpy._core._multiarray_umath).values() if isinstance(each, numpy.ufunc)]
    for resolver in sorted({pointer(id(ufunc), TYPE_RESOLVER).value for ufunc in ufuncs} - {0}):
        host.js.adaptResolver(resolver, id(_LONG_ARRAY), id(_INT64_ARRAY))


def _promote_booleans(numpy: Any) -> None:
    """Makes `mask * 1` an int64."""
    python_int = pointer(api(numpy), _PYTHON_INT).value + type.__basicsize__
    assert pointer(python_int, _SCALAR_TYPE).value == id(int)
    slot = pointer(pointer(python_int, _SLOTS).value, _COMMON_DTYPE)
    slot.value = host.js.overridePromotion(slot.value, id(numpy.dtypes.BoolDType), id(numpy.dtypes.Int64DType))
