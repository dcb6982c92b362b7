"""Lists the user's variables, for the tool call `manage_session variables`. main.py calls `report`.

This module calls no method of the user's classes, which could be slow or change something.
"""

import inspect
import reprlib
import sys
import types
from typing import Any

from .. import cell, host
from . import variables

_MAX_VARIABLES = 300
_MAX_SUMMARY_CHARS = 160
# The packages whose values are safe to pass to `repr`.
_TRUSTED_PACKAGES = ("builtins", "datetime", "decimal", "fractions", "numpy", "pathlib", "uuid")
_SIZED_TYPES = (str, bytes, bytearray, list, tuple, dict, set, frozenset, range)


def _package_of(value: object) -> str:
    """Returns the top-level package that defines the value's class."""
    return str(type(value).__module__).partition(".")[0]


class _SafeRepr(reprlib.Repr):
    """A shortened `repr` that shows only the class's name for a value from outside `_TRUSTED_PACKAGES`."""

    def repr1(self, value: Any, level: int) -> str:
        return super().repr1(value, level) if _package_of(value) in _TRUSTED_PACKAGES else f"<{type(value).__name__}>"


def _format_bytes(count: float) -> str:
    for unit in "bytes", "kB", "MB":
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def _describe(value: Any) -> tuple[str, str]:
    """Returns the value's size and a summary of the value, as text. Either may be empty."""
    cls, safe_repr = type(value), _SafeRepr(maxstring=80, maxother=80).repr
    if _package_of(value) == "pandas" and cls.__name__ in ("DataFrame", "Series"):
        is_table = cls.__name__ == "DataFrame"
        byte_count = value.memory_usage().sum() if is_table else value.nbytes
        size = f"{' x '.join(f'{side:,}' for side in value.shape)}, {_format_bytes(byte_count)}"
        columns = [f"{name} ({dtype})" for name, dtype in value.dtypes.iloc[:40].items()] if is_table else []
        return size, ", ".join(columns) if is_table else f"{value.dtype}, starting {safe_repr(value.iloc[:5].tolist())}"
    if _package_of(value) == "numpy" and cls.__name__ == "ndarray":
        size = f"{' x '.join(f'{side:,}' for side in value.shape) or 'no axes'}, {_format_bytes(value.nbytes)}"
        return size, f"{value.dtype}, starting {safe_repr(value.flat[:5].tolist())}"
    if cls in _SIZED_TYPES:
        return f"length {len(value):,}", safe_repr(value)
    if issubclass(cls, types.ModuleType):
        return "", str(object.__getattribute__(value, "__name__"))
    if cls is types.FunctionType:
        return "", f"{value.__name__}({', '.join(inspect.signature(value).parameters)})"
    if issubclass(cls, type):
        return "", type.__repr__(value)
    if _package_of(value) in _TRUSTED_PACKAGES:
        return _format_bytes(sys.getsizeof(value)), safe_repr(value)
    base = next((base for base in _SIZED_TYPES if issubclass(cls, base)), None)
    if base:
        return f"length {base.__len__(value):,}", ""
    names = [name for name in object.__getattribute__(value, "__dict__") if not name.startswith("_")]
    return "", f"with {', '.join(names)}" if names else ""


def report() -> None:
    """Sends the server one line for each variable."""
    names, lines = variables.names([]), []
    for name in names[:_MAX_VARIABLES]:
        value = cell.namespace[name]
        try:
            size, summary = _describe(value)
        except Exception:
            size = summary = ""
        summary = " ".join(summary.splitlines())
        summary = summary if len(summary) <= _MAX_SUMMARY_CHARS else f"{summary[:_MAX_SUMMARY_CHARS]}..."
        lines.append(" ".join(filter(None, [f"{name}:", type(value).__name__, size and f"({size})", summary])))
    lines += [f"[and {len(names) - _MAX_VARIABLES} more]"] if len(names) > _MAX_VARIABLES else []
    host.report("payload", ("\n".join(lines) or "No variables.").encode(errors="backslashreplace"), size=None)
