"""Compiles and runs the user's code in the real `__main__`."""

import __future__

import ast
import atexit
import builtins
import contextvars
import functools
import inspect
import itertools
import linecache
import operator
import sys
import threading
from importlib.util import decode_source
from types import CodeType
from typing import Any

from . import event_loop, host

_FUTURES = functools.reduce(operator.or_, (getattr(__future__, n).compiler_flag for n in __future__.all_feature_names))

namespace = vars(sys.modules["__main__"])
_numbers = itertools.count(1)
# One context for all cells, or `decimal`'s precision and numpy's print options would not last.
_context = contextvars.Context()
_flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def run_cell(source: bytes) -> None:
    """Runs a notebook cell and reports the `repr` of its last expression."""
    text = source.decode().removeprefix("\ufeff").replace("\r\n", "\n")
    filename = f"<cell-{next(_numbers)}>"
    # Warnings are shown once for each line number, whatever the cell.
    namespace.pop("__warningregistry__", None)
    module = _parse(text, filename)
    last = module.body[-1] if module.body else None
    if not isinstance(last, ast.Expr) or _ends_with_semicolon(text, last):
        _evaluate(_compile(module, filename))
        return
    module.body.pop()
    statements, expression = _compile(module, filename), _compile(ast.Expression(last.value), filename)
    _evaluate(statements)
    value = _evaluate(expression)
    if value is not None:
        vars(builtins)["_"] = value
        host.output("value", _context.run(repr, value))


def run_script(source: bytes, filename: str, argv: list[str]) -> None:
    """Runs a file as `python` would."""
    sys.argv[:] = argv
    namespace["__file__"] = filename
    _evaluate(_compile(_parse(decode_source(source), filename), filename))


def end_script() -> None:
    """Does what CPython does at exit."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()


def _parse(text: str, filename: str) -> ast.Module:
    # Tracebacks and `inspect` find the source here. Without a time, the entry never goes stale.
    linecache.cache[filename] = (len(text), None, [line + "\n" for line in text.split("\n")], filename)
    module: ast.Module = compile(text, filename, "exec", _flags | ast.PyCF_ONLY_AST, dont_inherit=True)
    return module


def _compile(tree: ast.Module | ast.Expression, filename: str) -> CodeType:
    global _flags
    mode = "exec" if isinstance(tree, ast.Module) else "eval"
    code: CodeType = compile(tree, filename, mode, _flags, dont_inherit=True)
    _flags |= code.co_flags & _FUTURES & ~inspect.CO_NESTED
    return code


def _evaluate(code: CodeType) -> Any:
    value = _context.run(eval, code, namespace)
    return event_loop.finish(value, _context) if code.co_flags & inspect.CO_COROUTINE else value


def _ends_with_semicolon(text: str, last: ast.Expr) -> bool:
    if ";" not in text or last.end_lineno is None:
        return False
    return text.split("\n")[last.end_lineno - 1].encode()[last.end_col_offset :].lstrip().startswith(b";")
