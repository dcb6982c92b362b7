"""Sockets and TLS, on which every network library then runs its ordinary code."""

from . import libraries, names, polling, sockets, tls


def install() -> None:
    sockets.install()
    names.install()
    polling.install()
    tls.install()
    libraries.install()
