"""A stand-in for `get_ipython()`, which the code that IPython and nbconvert make of a notebook's magics calls.

The methods of its shell forward to magics.py.
"""

import builtins
import importlib
import sys
from collections.abc import Callable
from typing import Any

from .. import hooks

# The magics that the user's code has registered: by kind ("line" or "cell"), and then by name.
registered: dict[str, dict[str, Callable[..., object]]] = {"line": {}, "cell": {}}


def _magics() -> Any:
    """Returns magics.py, which is imported on first use."""
    return importlib.import_module(f"{__package__}.magics")


class InteractiveShell:
    """The part of IPython's shell that cells use."""

    @property
    def user_ns(self) -> dict[str, Any]:
        namespace: dict[str, Any] = _magics().cells.namespace
        return namespace

    user_global_ns = user_ns

    def run_line_magic(self, magic_name: str, line: str) -> object:
        return _magics().line(magic_name, line, sys._getframe(1).f_locals)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> object:
        return _magics().cell(magic_name, line, cell)

    def magic(self, arg_s: str) -> object:
        name, _, argument = arg_s.lstrip("%").partition(" ")
        return _magics().line(name, argument, sys._getframe(1).f_locals)

    def system(self, cmd: str) -> None:
        _magics().shell(cmd, False)

    def getoutput(self, cmd: str, split: bool = True) -> object:
        lines = _magics().shell(cmd, True)
        return lines if split else "\n".join(lines)

    def ex(self, cmd: str) -> None:
        exec(cmd, self.user_ns)

    def ev(self, expr: str) -> object:
        return eval(expr, self.user_ns)

    def push(self, variables: dict[str, object]) -> None:
        self.user_ns.update(variables)

    def register_magic_function(
        self, func: Callable[..., object], magic_kind: str = "line", magic_name: str | None = None
    ) -> None:
        for kind in magic_kind.split("_"):
            registered[kind][magic_name or func.__name__] = func

    def __getattr__(self, name: str) -> Any:
        offered = ", ".join(member for member in vars(InteractiveShell) if not member.startswith("_"))
        raise AttributeError(f"this is not IPython, and its shell has no {name!r}; it has {offered}")


shell = InteractiveShell()


def get_ipython() -> InteractiveShell:
    """Returns the shell to the user's code. A library gets NameError, as it would expect all of IPython."""
    if not hooks.is_user_frame(sys._getframe(1)):
        raise NameError("name 'get_ipython' is not defined", name="get_ipython")
    return shell


def _adapt_ipython(module: Any) -> None:
    """Makes IPython's own `get_ipython` return our shell to the user's code, if no real shell is running."""
    original = module.get_ipython
    module.get_ipython = lambda: original() or (shell if hooks.is_user_frame(sys._getframe(1)) else None)


def _adapt_decorators(module: Any) -> None:
    """Replaces `@register_line_magic` and its like, which look for a shell among their callers' globals."""

    def decorator(kind: str) -> Callable[[Any], Any]:
        def register(function: Any, name: str | None = None) -> Any:
            if isinstance(function, str):
                return lambda named: register(named, function)
            shell.register_magic_function(function, kind, name)
            return function

        return register

    vars(module).update({f"register_{kind}_magic": decorator(kind) for kind in ("line", "cell", "line_cell")})


def install() -> None:
    vars(builtins)["get_ipython"] = get_ipython
    hooks.after_import("IPython.core.getipython")(_adapt_ipython)
    hooks.after_import("IPython.core.magic")(_adapt_decorators)
