"""Installs a package of the data stack as soon as a library probes for it. autoload.py calls `provide`.

The data stack is the list `[data_stack]` in pyodide-packages/imports.toml. A library probes once for an optional
package, and does without a package that it does not find. So the probe itself installs the package, and results do not
depend on the order of a session's imports.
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

# Pairs of a module and a member of the stack that the module imports but has no use for. Installing the member would
# slow every import of the module's library.
_UNUSED_IMPORTS = {("sklearn.utils.fixes", "pandas"), ("numpy.f2py.crackfortran", "charset_normalizer")}
# How long a failed install is not tried again. A library may probe in a loop, and a download can be slow.
_RETRY_INTERVAL_SECONDS = 60
# By package: when the package's install last failed, and the reason.
_failures: dict[str, tuple[float, str]] = {}


@functools.cache
def _package_by_module() -> dict[str, str]:
    """Returns the package that provides each top-level module of the data stack."""
    return dict(json.loads(host.js.dataStack()))


def provide(module: str, importer: FrameType | None) -> bool:
    """Installs the package of a top-level module, if the package is in the stack. Returns whether it was installed."""
    if importer and (importer.f_globals.get("__name__"), module) in _UNUSED_IMPORTS:
        return False
    return module in _package_by_module() and _try_install(_package_by_module()[module])


def _try_install(package: str) -> bool:
    """Returns whether this call installed `package`. A failure is noted in the reply, and not raised."""
    if package in installer.installed:
        return False
    if package not in _failures or time.monotonic() - _failures[package][0] > _RETRY_INTERVAL_SECONDS:
        try:
            installer.install_quietly(package)
            return True
        except installer.InstallError as error:
            _failures[package] = time.monotonic(), str(error)
    # A note also keeps the library's import out of cached images (src/pool/worker/serving.rs), so each session is told.
    host.note(
        f"A library looked for {package} and goes on without it, so it may lack features until the session is reset. "
        f"Installing {package} failed: {_failures[package][1]}"
    )
    return False


class _MetadataFinder:
    """Installs a package of the stack when `importlib.metadata` asks for it by name. Finds no modules."""

    @staticmethod
    def find_spec(_name: str, _path: Any = None, _target: Any = None) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> Iterable[Any]:
        if context is None or not context.name or SITE_PACKAGES not in context.path:
            return ()
        package = installer.canonical(context.name)
        return (
            PathFinder.find_distributions(context)
            if package in _package_by_module().values() and _try_install(package)
            else ()
        )


def install() -> None:
    sys.meta_path.append(_MetadataFinder)
