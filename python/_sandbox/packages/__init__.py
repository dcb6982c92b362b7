"""Installing packages, on request or at import."""

from . import autoload, bytecode, installer


def install() -> None:
    autoload.install()
    bytecode.install()
    installer.install()
