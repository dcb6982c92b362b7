"""Hides, or else reports, that C's `long` and numpy's default integer have 32 bits here (docs/integers.md).

Libraries keep their 32-bit defaults, because their compiled parts accept nothing else as an index.
"""

import functools
import importlib.util
import sys
from typing import Any

from ... import hooks
from . import maxsize

# Each needs only numpy and those before it.
_PARTS = ["patching", "calls", "widths", "rules", "indices", "arrays", "overflow", "draws", "tables", "science"]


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
    return functools.cache(lambda module: getattr(importlib.import_module(f"{__name__}.{part}"), name)(module))


def install() -> None:
    maxsize.install()
    for part in _PARTS:
        _import_with_numpy(part)
    for module, part, name in [
        ("numpy", "indices", "adapt_numpy"),
        ("numpy", "arrays", "adapt_numpy"),
        ("numpy", "overflow", "watch"),
        ("numpy.ma", "arrays", "adapt_masked"),
        ("numpy.random", "draws", "adapt_random"),
        ("pandas.core.dtypes.common", "tables", "adapt_dtypes"),
        ("pandas", "tables", "adapt_pandas"),
        ("scipy.sparse._sputils", "science", "adapt_sparse_totals"),
        ("scipy.sparse", "science", "adapt_sparse"),
        ("scipy.spatial", "science", "adapt_trees"),
        ("scipy.signal", "science", "adapt_signal"),
        ("matplotlib.axes._axes", "science", "adapt_bars"),
    ]:
        hooks.after_import(module)(_lazily(part, name))
