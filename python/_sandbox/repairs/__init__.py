"""Makes the standard library and numpy behave as they do on a desktop, or say why they cannot."""

from . import clocks, float_errors, hashing, integers, kernels, libraries, limits, locales, locks, mapping, processes


def install() -> None:
    clocks.install()
    hashing.install()
    integers.install()
    float_errors.install()
    kernels.install()
    libraries.install()
    limits.install()
    locales.install()
    locks.install()
    mapping.install()
    processes.install()
