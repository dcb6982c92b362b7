"""Installs Python packages in a session, on request or when an import needs one. `main` calls `install`."""

from . import autoload, bytecode, data_stack, installer


def install() -> None:
    autoload.install()
    bytecode.install()
    data_stack.install()
    installer.install()
