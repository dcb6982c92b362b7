"""The packages that count as installed when a library only looks for them: `[data_stack]` in imports.toml.

A library looks once, and does without what it does not find. So the look itself installs the package, and results do
not depend on the order of a session's imports.
"""

import functools
import json
import sys
import time
from collections.abc import Iterable
from importlib.machinery import PathFinder
from types import FrameType
from typing import Any

from .. import host
from ..paths import SITE_PACKAGES
from . import installer

# Each module here imports that member of the stack and has no use for it, which would slow every import of its library.
_UNUSED_IMPORTS = {("sklearn.utils.fixes", "pandas"), ("numpy.f2py.crackfortran", "charset_normalizer")}
# The seconds for which a failed install is not tried again. A library may look in a loop, and a download can be slow.
_RETRY_INTERVAL = 60
# By package: when its install last failed, and the reason.
_failures: dict[str, tuple[float, str]] = {}


@functools.cache
def _packages() -> dict[str, str]:
    """The package of each top-level module."""
    return dict(json.loads(host.js.dataStack()))


def provide(module: str, importer: FrameType | None) -> bool:
    """Installs the package of a top-level module, if that is in the stack. Returns whether it did."""
    if importer and (importer.f_globals.get("__name__"), module) in _UNUSED_IMPORTS:
        return False
    return module in _packages() and _install(_packages()[module])


def _install(package: str) -> bool:
    if package in installer.installed:
        return False
    if package not in _failures or time.monotonic() - _failures[package][0] > _RETRY_INTERVAL:
        try:
            installer.install_quietly(package)
            return True
        except installer.InstallError as error:
            _failures[package] = time.monotonic(), str(error)
    # A note also keeps the library's import out of images (src/pool/worker.rs), so each session is told.
    host.note(
        f"A library looked for {package} and goes on without it, so it may lack features until the session is reset. "
        f"Installing {package} failed: {_failures[package][1]}"
    )
    return False


class _MetadataFinder:
    """Answers `importlib.metadata`'s questions about one package by name. It finds no modules."""

    @staticmethod
    def find_spec(_name: str, _path: Any = None, _target: Any = None) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> Iterable[Any]:
        if context is None or not context.name or SITE_PACKAGES not in context.path:
            return ()
        package = installer.canonical(context.name)
        return PathFinder.find_distributions(context) if package in _packages().values() and _install(package) else ()


def install() -> None:
    sys.meta_path.append(_MetadataFinder)
