"""Python subprocesses: `spawning` starts a child interpreter, and `child` runs inside it.

main.py calls `install` and `child.run`. src/pool/subprocess/table.rs has the server's side.
"""

from . import child, spawning

__all__ = ["child", "install"]


def install() -> None:
    """Patches the functions that start subprocesses."""
    spawning.install()
