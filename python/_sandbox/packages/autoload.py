"""Installs a package when an import needs it. The server knows which package, and never guesses."""

import dis
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType
from typing import Any

from .. import hooks, host
from . import data_stack, installer

# Libraries probe for many optional packages, and get only those of the data stack. In these modules a guarded import
# means a real need, whatever the package.
_NEEDY_MODULES = ("pandas.plotting", "pickle", "_sandbox.warmup")
_MACHINERY = ("importlib", "functools", "_frozen_importlib", "_sandbox.hooks", __name__)


def _importer() -> FrameType | None:
    """None for a compiled module that is being loaded: whether it guards the import cannot be seen."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(_MACHINERY):
        if frame.f_code.co_qualname.startswith("ExtensionFileLoader."):
            return None
        frame = frame.f_back
    return frame


def _is_needed(frame: FrameType) -> bool:
    if hooks.is_users(frame) or str(frame.f_globals.get("__name__")).startswith(_NEEDY_MODULES):
        return True
    if frame.f_code.co_name == "import_optional_dependency":
        # `DataFrame.style` only probes, and then fails.
        is_for_style = frame.f_back is not None and frame.f_back.f_code.co_qualname == "DataFrame.style"
        return is_for_style or frame.f_locals.get("errors", "raise") == "raise"
    is_statement = frame.f_code.co_code[frame.f_lasti] == dis.opmap["IMPORT_NAME"]
    return is_statement and not _is_guarded(frame)


def _is_guarded(frame: FrameType | None) -> bool:
    """Whether a library would catch the failure of this import, or of an import that led to it."""
    while frame and not hooks.is_users(frame):
        code, at = frame.f_code, frame.f_lasti
        if code.co_code[at] == dis.opmap["IMPORT_NAME"] and any(
            entry.start <= at < entry.end for entry in vars(dis)["_parse_exception_table"](code)
        ):
            return True
        frame = frame.f_back
    return False


class _Finder:
    """Comes last, so it sees only what nothing else could find."""

    @staticmethod
    def find_spec(name: str, path: Any = None, _target: Any = None) -> ModuleSpec | None:
        if path is not None or host.js is None or name in sys.stdlib_module_names or not name.isidentifier():
            return None
        if (frame := _importer()) is None or not _is_needed(frame):
            return PathFinder.find_spec(name) if data_stack.provide(name, frame) else None
        try:
            installer.install_providers([name])
        except installer.InstallError as error:
            if not hooks.is_users(frame):
                # A library may replace the error with advice to use pip.
                host.note(f"A library needs {name}, and installing it failed: {error}")
            raise ModuleNotFoundError(
                f"No module named {name!r}, and installing it failed: {error}", name=name
            ) from None
        return PathFinder.find_spec(name)


def advise(error: BaseException) -> None:
    if type(error) is ModuleNotFoundError and error.name and str(error) == f"No module named {error.name!r}":
        if error.name in sys.stdlib_module_names:
            host.note(f"{error.name} is not available in WebAssembly.")
        elif "." not in error.name:
            host.note(f"If a pure-Python package provides {error.name}, install it by its name: %pip install NAME")


def install() -> None:
    sys.meta_path.append(_Finder)
