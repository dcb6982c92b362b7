"""What a notebook has and a script does not: magics, `display` and inline figures."""

from . import display, plots, sources


def install() -> None:
    display.install()
    plots.install()
    sources.install()
