"""Runs our code right after a module is imported, so that nothing is imported only to be patched."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

type Hook = Callable[[Any], object]

# How the names of libraries' files begin.
LIBRARIES = ("/lib/python", "<frozen ")
_hooks: dict[str, list[Hook]] = {}


def after_import(name: str) -> Callable[[Hook], Hook]:
    def register(hook: Hook) -> Hook:
        _hooks.setdefault(name, []).append(hook)
        if name in sys.modules:
            hook(sys.modules[name])
        return hook

    return register


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs the user's own code, and not a library's."""
    return not frame.f_code.co_filename.startswith(LIBRARIES)


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        for hook in _hooks[self._spec.name]:
            hook(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                vars(spec)["loader"] = spec.loader and _Loader(spec)
                return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _Finder)
