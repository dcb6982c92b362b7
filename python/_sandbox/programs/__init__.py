"""Python as a program: starting a child interpreter, and being one.

main.py calls `install` and `child.run`. src/pool/subprocess/table.rs has the server's side.
"""

from . import child, spawning

__all__ = ["child", "install"]


def install() -> None:
    spawning.install()
