"""Post-import hooks. Patches of a library register here, so that no library is imported only to be patched."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

type Hook = Callable[[Any], object]

# The prefixes of the file names of library code, as opposed to the user's code.
LIBRARIES = ("/lib/python", "<frozen ")
_hooks: dict[str, list[Hook]] = {}


def after_import(name: str) -> Callable[[Hook], Hook]:
    """Returns a decorator that registers a hook to be called with the module `name` after each import of that module.

    If the module is imported already, the hook is also called at once.
    """

    def register(hook: Hook) -> Hook:
        _hooks.setdefault(name, []).append(hook)
        if name in sys.modules:
            hook(sys.modules[name])
        return hook

    return register


def is_user_frame(frame: FrameType) -> bool:
    """Returns whether `frame` runs the user's own code, and not a library's."""
    return not frame.f_code.co_filename.startswith(LIBRARIES)


class _HookLoader:
    """Wraps a module's loader until the module runs, and then calls the module's hooks."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real_loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real_loader, name)

    def exec_module(self, module: Any) -> None:
        self._spec.loader = module.__loader__ = self._real_loader
        self._real_loader.exec_module(module)
        for hook in _hooks[self._spec.name]:
            hook(module)


class _HookFinder:
    """The first finder in `sys.meta_path`. Wraps the loader that a later finder gives for a module that has hooks."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_HookFinder) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                vars(spec)["loader"] = spec.loader and _HookLoader(spec)
                return spec
        return None


def install() -> None:
    sys.meta_path.insert(0, _HookFinder)
