"""Emscripten writes a mapping back to the descriptor that it was made from, even once that is another file's."""

import contextlib
import os
from typing import Any

from .. import hooks


def _keep_descriptors(module: Any) -> None:
    class mmap(module.mmap):  # type: ignore[misc]
        __doc__, __module__, __qualname__ = module.mmap.__doc__, "mmap", "mmap"

        def __new__(cls, fileno: int, *args: Any, **options: Any) -> Any:
            own = -1 if fileno == -1 else os.dup(fileno)
            try:
                self = super().__new__(cls, own, *args, **options)
            except BaseException:
                if own != -1:
                    os.close(own)
                raise
            self._descriptor = own
            return self

        def close(self) -> None:
            super().close()
            if (own := self.__dict__.pop("_descriptor", -1)) != -1:
                os.close(own)

        def __exit__(self, *_: object) -> None:
            self.close()

        def __del__(self) -> None:
            # A view in the same garbage may still hold it. The descriptor then stays, for the last write.
            with contextlib.suppress(BufferError):
                self.close()

    module.mmap = mmap


def install() -> None:
    hooks.after_import("mmap")(_keep_descriptors)
