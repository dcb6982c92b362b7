"""Python as a program: starting a child interpreter, and being one. src/pool/children.rs has the server's side."""

from . import child, spawning

__all__ = ["child", "install"]


def install() -> None:
    spawning.install()
