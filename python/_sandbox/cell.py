"""Compiles and runs the user's code in the real `__main__`."""

import __future__

import ast
import atexit
import builtins
import contextlib
import contextvars
import functools
import gc
import inspect
import io
import itertools
import linecache
import operator
import sys
import threading
from collections.abc import Callable
from importlib.util import decode_source
from types import CodeType
from typing import Any

from . import event_loop, host, optimiser
from .notebook import display, syntax
from .packages import installer

_FUTURES = functools.reduce(operator.or_, (getattr(__future__, n).compiler_flag for n in __future__.all_feature_names))

namespace = vars(sys.modules["__main__"])
_numbers, _magic_numbers = itertools.count(1), itertools.count(1)
# One context for all cells, or `decimal`'s precision and numpy's print options would not last.
_context = contextvars.Context()
_flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_print = print


def run_cell(source: bytes, show: Callable[[object], str | None] = display.show) -> None:
    """Runs a notebook cell and shows the value of its last expression."""
    text = syntax.without_margins(source.decode().removeprefix("\ufeff").replace("\r\n", "\n"))
    # Warnings are shown once for each line number, whatever the cell.
    namespace.pop("__warningregistry__", None)
    value = None
    for code in _compile(text, f"<cell-{next(_numbers)}>"):
        value = _run(code)
    if value is not None:
        vars(builtins)["_"] = value
        if (shown := _context.run(show, value)) is not None:
            host.output("value", shown)


def run_script(source: bytes, filename: str, argv: list[str]) -> None:
    """Runs a file as `python` would."""
    sys.argv[:] = argv
    namespace["__file__"] = filename
    for code in _compile(decode_source(source), filename):
        _run(code)


def evaluate(text: str, scope: Any, around: Callable[..., Any] = operator.call) -> Any:
    """Runs a magic's code within the running cell, and returns the value of its last expression.

    `around` is given each function that runs the code, with its arguments, and calls it.
    """
    value = None
    for code in _compile(syntax.without_margins(text), f"<magic-{next(_magic_numbers)}>"):
        value = around(eval, code, namespace, scope)
        if code.co_flags & inspect.CO_COROUTINE:
            value = around(event_loop.finish, value, contextvars.copy_context())
    return value


def rehearse() -> None:
    """Touches the memory that a cell would, and lets no finaliser of the user's run meanwhile."""
    collects = gc.isenabled()
    gc.disable()
    with contextlib.suppress(Exception), io.FileIO("/dev/stdout", "r+") as device:
        # The host drops what is written meanwhile.
        scope = {"out": io.TextIOWrapper(device, "utf-8", write_through=True), "say": _print}
        for code in _compile("say(6 * 7, file=out)", "<rehearsal>"):
            _context.run(eval, code, scope)
        del linecache.cache["<rehearsal>"]
    if collects:
        gc.enable()


def end_script() -> None:
    """Does what CPython does at exit."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()


def _compile(text: str, filename: str) -> list[CodeType]:
    """The statements, and then the last expression if its value is wanted. Installs what the text declares."""
    global _flags
    # Tracebacks and `inspect` find the source here. Without a time, the entry never goes stale.
    linecache.cache[filename] = (len(text), None, [line + "\n" for line in text.split("\n")], filename)

    def parse_python(source: str) -> ast.Module:
        module: ast.Module = compile(source, filename, "exec", _flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        return module

    module = syntax.parse(text, parse_python)
    last = module.body[-1] if module.body else None
    wanted = last.value if isinstance(last, ast.Expr) and not _ends_with_semicolon(text, last) else None
    if wanted:
        module.body.pop()
    codes: list[CodeType] = []
    if module.body or not wanted:
        codes.append(compile(module, filename, "exec", _flags, dont_inherit=True))
        _flags |= codes[0].co_flags & _FUTURES & ~inspect.CO_NESTED
    if wanted:
        codes.append(compile(ast.Expression(wanted), filename, "eval", _flags, dont_inherit=True))
    installer.install_requirements(installer.script_requirements(text))
    return codes


def _run(code: CodeType) -> Any:
    optimiser.prepare_for(code)
    value = _context.run(eval, code, namespace)
    return event_loop.finish(value, _context) if code.co_flags & inspect.CO_COROUTINE else value


def _ends_with_semicolon(text: str, last: ast.Expr) -> bool:
    if ";" not in text or last.end_lineno is None:
        return False
    return text.split("\n")[last.end_lineno - 1].encode()[last.end_col_offset :].lstrip().startswith(b";")
