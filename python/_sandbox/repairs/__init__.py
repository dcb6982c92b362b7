"""Makes the standard library and numpy behave as they do on a desktop, or say why they cannot."""

from . import hashing, integers, mapping, processes


def install() -> None:
    hashing.install()
    integers.install()
    mapping.install()
    processes.install()
