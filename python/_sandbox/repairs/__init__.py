"""Makes the standard library and numpy behave as they do on a desktop, or say why they cannot."""

from . import clocks, float_errors, hashing, integers, limits, locales, locks, mapping, pillow, processes


def install() -> None:
    clocks.install()
    hashing.install()
    integers.install()
    float_errors.install()
    limits.install()
    locales.install()
    locks.install()
    mapping.install()
    pillow.install()
    processes.install()
