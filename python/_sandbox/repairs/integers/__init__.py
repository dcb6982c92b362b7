"""Makes numpy's integers behave as on a desktop, although C's `long` has 32 bits here (docs/integers.md).

The default integer is int64 in all code. Only `intp`, numpy's type for indices and counts, is narrower than on a
desktop, and it never wraps: arithmetic is done again in 64 bits, and a store of a value that does not fit raises
OverflowError.

`install` lists which function of which submodule runs after each import. This package is needed for as long as Pyodide
is built for 32-bit WebAssembly.
"""

import functools
import importlib.util
import sys
from typing import Any

from ... import hooks
from . import maxsize, ranges

# The submodules that are loaded with numpy. Each needs only numpy and the submodules before it.
_SUBMODULES = [
    *("patching", "calls", "names", "widths", "rules", "promotion", "overflow", "widening", "narrowing"),
    *("extensions", "indices", "arrays", "draws", "tables", "science"),
]


def _import_with_numpy(submodule: str) -> None:
    """Has a submodule run when numpy is imported.

    The submodule is compiled at once, into the base image that sessions start from, since compiling takes far longer
    than running it.
    """
    spec: Any = importlib.util.find_spec(f"{__name__}.{submodule}")
    code = spec.loader.get_code(spec.name)

    @hooks.after_import("numpy")
    @functools.cache
    def run(_: Any) -> None:
        module = sys.modules[spec.name] = globals()[submodule] = importlib.util.module_from_spec(spec)
        exec(code, vars(module))


def _import_hook(submodule: str, name: str) -> hooks.Hook:
    """Returns an import hook that calls a submodule's function.

    It runs once for a module, even one that is reloaded.
    """

    @functools.cache
    def hook(module: Any) -> None:
        # Skips a build of numpy that js/image/library_patches.js could not patch and has warned of, since its
        # structures may differ too.
        if sys.modules["numpy"].dtype(int).itemsize == 8:
            getattr(importlib.import_module(f"{__name__}.{submodule}"), name)(module)

    return hook


def install() -> None:
    maxsize.install()
    ranges.install()
    for submodule in _SUBMODULES:
        _import_with_numpy(submodule)
    for module, submodule, name in [
        ("numpy", "names", "rename_defaults"),
        ("numpy", "names", "equate_int32_classes"),
        ("numpy", "names", "rename_intc_class"),
        ("numpy", "names", "hash_as_int"),
        ("numpy", "promotion", "adapt_numpy"),
        ("numpy", "overflow", "check_intp"),
        ("numpy", "widening", "adapt_numpy"),
        ("numpy", "narrowing", "adapt_numpy"),
        ("numpy", "extensions", "watch_imports"),
        ("numpy", "indices", "adapt_numpy"),
        ("numpy", "arrays", "adapt_numpy"),
        ("numpy.ma", "arrays", "adapt_masked"),
        ("numpy.random", "draws", "adapt_random"),
        ("pandas.core.algorithms", "tables", "adapt_algorithms"),
        ("pandas.core.dtypes.cast", "tables", "adapt_casts"),
        ("pandas.core.dtypes.common", "tables", "adapt_dtypes"),
        ("pandas", "tables", "adapt_pandas"),
        ("pandas.io.stata", "tables", "adapt_stata"),
        ("scipy.ndimage", "science", "adapt_images"),
        ("scipy.signal._signaltools", "science", "adapt_signals"),
        ("scipy.sparse._sputils", "science", "adapt_sparse_types"),
        ("scipy.sparse", "science", "adapt_sparse"),
        ("scipy.spatial", "science", "adapt_trees"),
    ]:
        hooks.after_import(module)(_import_hook(submodule, name))
