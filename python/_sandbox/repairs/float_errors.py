"""The floating-point errors that numpy still gets wrong once it has the flags of js/numpy/float_flags.js."""

import functools
from typing import Any

from .. import hooks, host
from .numpy_abi import loop_of

# By numpy's codes for the types whose loops need it.
_MISFLAGGED = {
    "fd": ["expm1", "log10", "log1p", "power", "remainder", "sinh", "tanh"],
    "FD": ["arccos", "arccosh", "arcsin", "arcsinh", "expm1"],
}


@functools.cache
def _correct_loops(numpy: Any) -> None:
    """Puts those of js/numpy/float_loops.js in their place."""
    for codes, names in _MISFLAGGED.items():
        for ufunc, code in [(vars(numpy)[name], code) for name in names for code in codes]:
            loop = loop_of(ufunc, f"{code * ufunc.nin}->{code}")
            loop.value = host.js.correctFlags(ufunc.__name__, code, ufunc.nin, loop.value)


@functools.cache
def _refuse_nan_in_svd(numpy: Any) -> None:
    """A desktop's LAPACK looks for NaN before it starts. The older one here returns it, or fails with a SystemError."""
    routines = numpy.linalg._umath_linalg

    def refusing(routine: Any, is_bad: Any, message: str) -> Any:
        def checked(matrix: Any, *args: Any, **options: Any) -> Any:
            if is_bad(numpy.asarray(matrix)).any():
                raise numpy.linalg.LinAlgError(message)
            return routine(matrix, *args, **options)

        return checked

    for name in ("svd", "svd_f", "svd_s"):
        setattr(routines, name, refusing(getattr(routines, name), numpy.isnan, "SVD did not converge"))
    message = "SVD did not converge in Linear Least Squares"
    routines.lstsq = refusing(routines.lstsq, lambda matrix: ~numpy.isfinite(matrix), message)


def install() -> None:
    hooks.after_import("numpy")(_correct_loops)
    hooks.after_import("numpy")(_refuse_nan_in_svd)
