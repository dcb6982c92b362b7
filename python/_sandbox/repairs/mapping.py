"""Gives each `mmap` a duplicate of its file descriptor, which stays open until the mapping is closed.

Emscripten writes a mapping back to the descriptor number that it was made from, even once that number belongs to
another file. This can go when Emscripten ties a mapping to its file.
"""

import contextlib
import os
from typing import Any

from .. import hooks


def _keep_descriptors(module: Any) -> None:
    class mmap(module.mmap):  # type: ignore[misc]
        __doc__, __module__, __qualname__ = module.mmap.__doc__, "mmap", "mmap"

        def __new__(cls, fileno: int, *args: Any, **options: Any) -> Any:
            duplicate = -1 if fileno == -1 else os.dup(fileno)
            try:
                self = super().__new__(cls, duplicate, *args, **options)
            except BaseException:
                if duplicate != -1:
                    os.close(duplicate)
                raise
            self._descriptor = duplicate
            return self

        def close(self) -> None:
            super().close()
            if (duplicate := self.__dict__.pop("_descriptor", -1)) != -1:
                os.close(duplicate)

        def __exit__(self, *_: object) -> None:
            self.close()

        def __del__(self) -> None:
            # A view that is being collected with the mapping may still hold it. The descriptor then stays open, for the
            # last write.
            with contextlib.suppress(BufferError):
                self.close()

    module.mmap = mmap


def install() -> None:
    hooks.after_import("mmap")(_keep_descriptors)
