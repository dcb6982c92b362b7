"""Corrects the floating-point errors that numpy still reports wrongly, or misses.

WebAssembly has no floating-point status flags. js/numpy/float_flags.js emulates them, which is enough for the rest of
numpy.
"""

import functools
from typing import Any

from .. import hooks, host
from .numpy_abi import loop_of

# The ufuncs whose loops set the wrong flags, by the type codes of those loops.
_MISFLAGGED_UFUNCS = {
    "fd": ["expm1", "log10", "log1p", "power", "remainder", "sinh", "tanh"],
    "FD": ["arccos", "arccosh", "arcsin", "arcsinh", "expm1"],
}


@functools.cache
def _correct_loops(numpy: Any) -> None:
    """Replaces the loops of `_MISFLAGGED_UFUNCS` with the corrected ones of js/numpy/float_loops.js."""
    for codes, names in _MISFLAGGED_UFUNCS.items():
        for ufunc, code in [(vars(numpy)[name], code) for name in names for code in codes]:
            loop = loop_of(ufunc, f"{code * ufunc.nin}->{code}")
            loop.value = host.js.correctFlags(ufunc.__name__, code, ufunc.nin, loop.value)


@functools.cache
def _refuse_nan_in_svd(numpy: Any) -> None:
    """Makes SVD and least squares raise LinAlgError for NaN, which a desktop's LAPACK looks for before it starts.

    The older LAPACK here returns NaN, or fails with a SystemError. This can go when that LAPACK makes the check itself.
    """
    routines = numpy.linalg._umath_linalg

    def with_input_check(routine: Any, is_bad: Any, message: str) -> Any:
        def checked(matrix: Any, *args: Any, **options: Any) -> Any:
            if is_bad(numpy.asarray(matrix)).any():
                raise numpy.linalg.LinAlgError(message)
            return routine(matrix, *args, **options)

        return checked

    for name in ("svd", "svd_f", "svd_s"):
        setattr(routines, name, with_input_check(getattr(routines, name), numpy.isnan, "SVD did not converge"))
    message = "SVD did not converge in Linear Least Squares"
    routines.lstsq = with_input_check(routines.lstsq, lambda matrix: ~numpy.isfinite(matrix), message)


def install() -> None:
    hooks.after_import("numpy")(_correct_loops)
    hooks.after_import("numpy")(_refuse_nan_in_svd)
