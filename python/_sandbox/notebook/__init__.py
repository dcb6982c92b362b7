"""What a notebook has and a script does not: magics, `display` and inline figures."""

from . import display, plots


def install() -> None:
    display.install()
    plots.install()
