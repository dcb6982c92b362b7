"""What a notebook has and a script does not: magics, `display` and inline figures.

main.py calls `install` while it prepares the base image, the interpreter that every session starts from.
"""

from . import autoreload, display, ipython, plots, sources

__all__ = ["autoreload", "install", "plots"]


def install() -> None:
    autoreload.install()
    display.install()
    ipython.install()
    plots.install()
    sources.install()
