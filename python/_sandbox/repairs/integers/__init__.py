"""Makes numpy's integers behave as on a desktop, although C's `long` has 32 bits here (docs/integers.md).

The default integer is int64 in all code. Only `intp` is narrower than on a desktop, and it never wraps: arithmetic is
done again in 64 bits, and a store of a value that does not fit raises OverflowError.
"""

import functools
import importlib.util
import sys
from typing import Any

from ... import hooks
from . import maxsize, ranges

# Each needs only numpy and those before it.
_PARTS = [
    *("patching", "calls", "names", "widths", "rules", "promotion", "overflow", "widening", "narrowing"),
    *("extensions", "indices", "arrays", "draws", "tables", "science"),
]


def _import_with_numpy(part: str) -> None:
    """Compiles a part now, into the base image, since that takes far longer than running it."""
    spec: Any = importlib.util.find_spec(f"{__name__}.{part}")
    code = spec.loader.get_code(spec.name)

    @hooks.after_import("numpy")
    @functools.cache
    def run(_: Any) -> None:
        module = sys.modules[spec.name] = globals()[part] = importlib.util.module_from_spec(spec)
        exec(code, vars(module))


def _lazily(part: str, name: str) -> hooks.Hook:
    """The hook runs once for a module, even one that is reloaded."""

    @functools.cache
    def hook(module: Any) -> None:
        # js/image/library_patches.js has warned of a build of numpy that it could not patch, whose structures may differ too.
        if sys.modules["numpy"].dtype(int).itemsize == 8:
            getattr(importlib.import_module(f"{__name__}.{part}"), name)(module)

    return hook


def install() -> None:
    maxsize.install()
    ranges.install()
    for part in _PARTS:
        _import_with_numpy(part)
    for module, part, name in [
        ("numpy", "names", "rename_defaults"),
        ("numpy", "names", "equate_int32_classes"),
        ("numpy", "names", "name_int32"),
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
        hooks.after_import(module)(_lazily(part, name))
