"""Installing packages, on request or at import."""

from . import autoload, bytecode, data_stack, installer


def install() -> None:
    autoload.install()
    bytecode.install()
    data_stack.install()
    installer.install()
