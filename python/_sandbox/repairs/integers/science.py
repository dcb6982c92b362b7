"""The places where scipy relies on the width of `intp`."""

from typing import Any

import numpy as np

from . import patching
from .patching import Function
from .widths import INT64, INTP


def _widening_sparse(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(args[0].astype(INT64) if args[0].dtype is INTP else args[0], *args[1:], **kwargs)


def adapt_sparse(sparse: Any) -> None:
    """Nothing checks the compiled loops, so a matrix whose values are `intp` is widened before them."""
    for kind, name in [
        (sparse._base._spbase, "_matmul_dispatch"),
        (sparse._coo._coo_base, "_matmul_dispatch"),
        (sparse._compressed._cs_matrix, "_binopt"),
        (sparse._bsr._bsr_base, "_binopt"),
    ]:
        setattr(kind, name, patching.under(_widening_sparse, getattr(kind, name)))


def adapt_trees(spatial: Any) -> None:
    """A pickled k-d tree holds its nodes as raw memory. Those of a 64-bit machine would be misread, so build anew."""
    kind = spatial.cKDTree
    restore = kind.__setstate__

    def restore_or_build(tree: Any, state: tuple[Any, ...]) -> None:
        _nodes, data, _count, _dimensions, leaf_size, _maxes, _mins, order, box_size, *_ = state
        if order.itemsize == np.dtype(np.intp).itemsize:
            restore(tree, state)
        else:
            kind.__init__(tree, data, leaf_size, boxsize=box_size)

    patching.force(kind, "__setstate__", restore_or_build)
