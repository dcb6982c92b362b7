"""`manage_session variables`. It calls no method of the user's classes, which could be slow or change something."""

import inspect
import reprlib
import sys
import types
from typing import Any

from .. import cell, host
from . import variables

_MOST = 300
_LONGEST_SUMMARY = 160
_PLAIN_MODULES = ("builtins", "datetime", "decimal", "fractions", "numpy", "pathlib", "uuid")
_SIZED = (str, bytes, bytearray, list, tuple, dict, set, frozenset, range)


def _home(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


class _Brief(reprlib.Repr):
    def repr1(self, value: Any, level: int) -> str:
        return super().repr1(value, level) if _home(value) in _PLAIN_MODULES else f"<{type(value).__name__}>"


def _in_bytes(count: float) -> str:
    for unit in "bytes", "kB", "MB":
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def _describe(value: Any) -> tuple[str, str]:
    """Its size and its summary. Either may be empty."""
    kind, brief = type(value), _Brief(maxstring=80, maxother=80).repr
    if _home(value) == "pandas" and kind.__name__ in ("DataFrame", "Series"):
        is_table = kind.__name__ == "DataFrame"
        held = value.memory_usage().sum() if is_table else value.nbytes
        size = f"{' x '.join(f'{side:,}' for side in value.shape)}, {_in_bytes(held)}"
        columns = [f"{name} ({dtype})" for name, dtype in value.dtypes.iloc[:40].items()] if is_table else []
        return size, ", ".join(columns) if is_table else f"{value.dtype}, starting {brief(value.iloc[:5].tolist())}"
    if _home(value) == "numpy" and kind.__name__ == "ndarray":
        size = f"{' x '.join(f'{side:,}' for side in value.shape) or 'no axes'}, {_in_bytes(value.nbytes)}"
        return size, f"{value.dtype}, starting {brief(value.flat[:5].tolist())}"
    if kind in _SIZED:
        return f"length {len(value):,}", brief(value)
    if issubclass(kind, types.ModuleType):
        return "", str(object.__getattribute__(value, "__name__"))
    if kind is types.FunctionType:
        return "", f"{value.__name__}({', '.join(inspect.signature(value).parameters)})"
    if issubclass(kind, type):
        return "", type.__repr__(value)
    if _home(value) in _PLAIN_MODULES:
        return _in_bytes(sys.getsizeof(value)), brief(value)
    base = next((base for base in _SIZED if issubclass(kind, base)), None)
    if base:
        return f"length {base.__len__(value):,}", ""
    names = [name for name in object.__getattribute__(value, "__dict__") if not name.startswith("_")]
    return "", f"with {', '.join(names)}" if names else ""


def report() -> None:
    names, lines = variables.names([]), []
    for name in names[:_MOST]:
        value = cell.namespace[name]
        try:
            size, summary = _describe(value)
        except Exception:
            size = summary = ""
        summary = " ".join(summary.splitlines())
        summary = summary if len(summary) <= _LONGEST_SUMMARY else f"{summary[:_LONGEST_SUMMARY]}..."
        lines.append(" ".join(filter(None, [f"{name}:", type(value).__name__, size and f"({size})", summary])))
    lines += [f"[and {len(names) - _MOST} more]"] if len(names) > _MOST else []
    host.report("payload", ("\n".join(lines) or "No variables.").encode(errors="backslashreplace"), size=None)
