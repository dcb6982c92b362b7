"""Patches for libraries whose Pyodide builds differ from their desktop builds."""

from . import iconv, pillow, sqlite, workbooks


def install() -> None:
    iconv.install()
    pillow.install()
    sqlite.install()
    workbooks.install()
