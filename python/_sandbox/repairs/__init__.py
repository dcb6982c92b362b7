"""Makes the standard library and numpy behave as they do on a desktop, or say why they cannot."""

from . import (
    clocks,
    float_errors,
    hashing,
    iconv,
    integers,
    kernels,
    limits,
    locales,
    locks,
    mapping,
    pillow,
    processes,
    sqlite,
    workbooks,
)


def install() -> None:
    clocks.install()
    hashing.install()
    iconv.install()
    integers.install()
    float_errors.install()
    kernels.install()
    limits.install()
    locales.install()
    locks.install()
    mapping.install()
    pillow.install()
    processes.install()
    sqlite.install()
    workbooks.install()
