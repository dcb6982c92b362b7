"""Repairs to libraries that Pyodide builds otherwise than a desktop does."""

from . import iconv, pillow, sqlite, workbooks


def install() -> None:
    iconv.install()
    pillow.install()
    sqlite.install()
    workbooks.install()
