"""`%autoreload`: before each cell, reloads the user's modules that have changed on disk.

Functions and classes are updated in place, so names from `from module import name`, and existing objects, get the new
code too. Without `%autoreload`, a note in the reply names the changed modules.

main.py calls `before_cell` and `note_stale`, and the magics in settings.py set `mode`, `included` and `skipped`.
"""

import collections
import contextlib
import gc
import importlib
import os
import sys
import types
import weakref
from typing import Any, Literal

from .. import hooks, host, tracebacks

# Which modules are reloaded: none, those that `%aimport` named, or all. "complete" also imports their new names.
mode: Literal["off", "explicit", "all", "complete"] = "off"
# The modules that `%aimport NAME` has included, and those that `%aimport -NAME` has excluded.
included: set[str] = set()
skipped: set[str] = set()

# By path: the modification time and size that a file had when it was last loaded.
_stamps_at_load: dict[str, tuple[int, int] | None] = {}
# The changed files that a note has already reported.
_reported_paths: set[str] = set()
_MAX_NOTED_NAMES = 8
# By module and name: the earlier versions of a function or a class that something still holds.
_old_versions: dict[tuple[str, str], weakref.WeakSet[Any]] = collections.defaultdict(weakref.WeakSet)
_FUNCTION_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__", "__doc__", "__annotate__")


def _file_stamp(path: str) -> tuple[int, int] | None:
    """Returns the file's modification time and size, or None if `stat` fails."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def remember(path: str) -> None:
    """Records the state of one of the user's files. Call this as the file is loaded as a module."""
    _stamps_at_load[path] = _file_stamp(path)
    _reported_paths.discard(path)


def _watch_pytest(rewrite: Any) -> None:
    """Tracks test modules too, which pytest loads with a loader of its own."""
    load = rewrite._read_pyc

    def read_pyc(source: Any, *arguments: Any) -> Any:
        if not str(source).startswith("/lib/"):
            remember(str(source))
        return load(source, *arguments)

    rewrite._read_pyc = read_pyc


def install() -> None:
    hooks.after_import("_pytest.assertion.rewrite")(_watch_pytest)


def before_cell() -> None:
    if mode != "off":
        reload_changed(only_included=mode == "explicit")


def note_stale() -> None:
    """Adds a note to the reply naming the changed modules that will not be reloaded. Call this after a cell."""
    changed = {
        path
        for path, stamp in list(_stamps_at_load.items())
        if path not in _reported_paths and _file_stamp(path) not in (stamp, None)
    }
    _reported_paths.update(changed)
    names = (
        [
            name
            for name, module in list(sys.modules.items())
            if _path_of(module) in changed and not _will_be_reloaded(name)
        ]
        if changed
        else []
    )
    if names:
        more = f" and {len(names) - _MAX_NOTED_NAMES} more" if len(names) > _MAX_NOTED_NAMES else ""
        host.note(
            f"Changed on disk since being imported, so this session still runs the old code: "
            f"{', '.join(names[:_MAX_NOTED_NAMES])}{more}. Run %autoreload 2 to reload changed modules from now on, or "
            "importlib.reload(MODULE). !python and !pytest always run the new code."
        )


def _will_be_reloaded(name: str) -> bool:
    """Returns whether the module, if it has changed, will be reloaded before the next cell."""
    return mode != "off" and name not in skipped and (mode != "explicit" or name in included)


def _path_of(module: object) -> Any:
    return vars(module).get("__file__") if type(module) is types.ModuleType else None


def reload_changed(*, only_included: bool) -> None:
    changed = {path for path, stamp in _stamps_at_load.items() if _file_stamp(path) not in (stamp, None)}
    if not changed:
        return
    # A module enters `sys.modules` for good as its import ends, so each comes after those that it imports.
    for name, module in list(sys.modules.items()):
        if (
            _path_of(module) in changed
            and name != "__main__"
            and name not in skipped
            and (name in included or not only_included)
        ):
            _reload(module)


def _reload(module: types.ModuleType) -> None:
    """Reloads a module and updates its old functions and classes. A failed reload restores the module's members."""
    members = vars(module)
    before = dict(members)
    for name, value in before.items():
        if isinstance(value, type | types.FunctionType) and value.__module__ == module.__name__:
            _old_versions[module.__name__, name].add(value)
    # What the new source no longer defines must go. A package keeps its submodules.
    for name, value in before.items():
        if not name.startswith("__") and getattr(value, "__name__", None) != f"{module.__name__}.{name}":
            del members[name]
    try:
        importlib.reload(module)
    except BaseException as error:
        members.clear()
        members.update(before)
        if not isinstance(error, Exception):
            raise
        host.output("stderr", f"[autoreload of {module.__name__} failed:\n{tracebacks.render(error)}]\n")
        return
    for name, value in list(members.items()):
        for old in list(_old_versions.get((module.__name__, name), ())):
            _update(old, value)
        if mode == "complete" and name not in before:
            vars(sys.modules["__main__"]).setdefault(name, value)


def _update(old: Any, new: Any) -> None:
    if old is new:
        return
    if isinstance(old, type) and isinstance(new, type):
        _update_class(old, new)
    elif isinstance(old, types.FunctionType) and isinstance(new, types.FunctionType):
        _update_function(old, new)
    elif isinstance(old, staticmethod | classmethod) and isinstance(new, staticmethod | classmethod):
        _update(old.__func__, new.__func__)


def _update_function(old: types.FunctionType, new: types.FunctionType) -> None:
    if old.__code__.co_freevars != new.__code__.co_freevars:
        host.note(f"{old.__qualname__} changed too much to be updated in place: import it again.")
        return
    for attribute in _FUNCTION_ATTRIBUTES:
        setattr(old, attribute, getattr(new, attribute))
    vars(old).update(vars(new))
    # A decorator's wrapper holds the decorated function in a closure cell.
    cells = zip(old.__code__.co_freevars, old.__closure__ or (), new.__closure__ or (), strict=True)
    for name, old_cell, new_cell in cells:
        # `super()` must go on naming the class that the old method belongs to.
        if name != "__class__":
            with contextlib.suppress(ValueError):
                old_cell.cell_contents = new_cell.cell_contents


def _update_class(old: Any, new: Any) -> None:
    """Gives the old class the new class's members, and makes its instances into instances of the new class."""
    for name in vars(old).keys() | vars(new).keys():
        # Some members belong to their class alone, and an enum's cannot be set.
        with contextlib.suppress(AttributeError, TypeError):
            if name not in vars(new):
                delattr(old, name)
            elif not isinstance(vars(new)[name], types.MemberDescriptorType | types.GetSetDescriptorType):
                _update(vars(old).get(name), vars(new)[name])
                setattr(old, name, _rebind_super(vars(new)[name], old))
    for referrer in gc.get_referrers(old):
        if type(referrer) is old:
            with contextlib.suppress(TypeError):
                object.__setattr__(referrer, "__class__", new)


def _rebind_super(member: Any, owner: type) -> Any:
    """Returns `member`, or a copy tied to the class `owner` if `member` is a method that calls `super()`.

    Such a method is tied to the class that it was written in, through its `__class__` closure cell.
    """
    if not isinstance(member, types.FunctionType) or "__class__" not in member.__code__.co_freevars:
        return member
    cells = zip(member.__code__.co_freevars, member.__closure__ or (), strict=True)
    closure = tuple(types.CellType(owner) if name == "__class__" else cell for name, cell in cells)
    parts = member.__code__, member.__globals__, member.__name__, member.__defaults__
    return types.FunctionType(*parts, closure, member.__kwdefaults__)
