"""Sockets and TLS, which Pyodide lacks, so that network libraries run their ordinary code. `main` calls `install`."""

from . import libraries, names, polling, sockets, tls


def install() -> None:
    sockets.install()
    names.install()
    polling.install()
    tls.install()
    libraries.install()
