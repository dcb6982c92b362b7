"""Makes the standard library and numpy behave as they do on a desktop, or say why they cannot."""

from . import hashing, processes


def install() -> None:
    hashing.install()
    processes.install()
