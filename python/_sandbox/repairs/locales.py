"""Makes `setlocale` refuse a locale that would have no effect.

musl, the C library here, accepts any name, and then goes on as the C locale.
"""

import _locale
import locale
import os
import re

from .. import builtin

_CATEGORIES = ["LC_CTYPE", "LC_NUMERIC", "LC_TIME", "LC_COLLATE", "LC_MONETARY", "LC_MESSAGES"]
_C_LOCALE = re.compile(r"C|POSIX|C\.(?i:utf-?8)")
_musl_setlocale = _locale.setlocale


def _is_supported(category: str, name: str) -> bool:
    """Returns whether musl honours the locale `name` for a category. An empty name stands for the environment's."""
    if not name:
        name = os.environ.get("LC_ALL") or os.environ.get(category) or os.environ.get("LANG") or "C"
    # LC_CTYPE chooses only the encoding, so any UTF-8 locale will do for it.
    return bool(_C_LOCALE.fullmatch(name) or (category == "LC_CTYPE" and re.search(r"(?i)\butf-?8$", name)))


def setlocale(category: int, name: str | None = None, /) -> str:
    """Activates/queries locale processing."""
    if isinstance(name, str):
        chosen = [each for each in _CATEGORIES if category in (locale.LC_ALL, getattr(locale, each))]
        # A query of LC_ALL gives a name for each category, and may be handed back.
        names = name.split(";") if category == locale.LC_ALL and ";" in name else [name] * len(chosen)
        if not all(map(_is_supported, chosen, names, strict=False)):
            raise locale.Error(
                "unsupported locale setting: only C and C.UTF-8 exist here. "
                "The babel package formats numbers, money and dates for any locale"
            )
    return _musl_setlocale(category, name)


def install() -> None:
    builtin.provide(_locale, setlocale=setlocale)
    vars(locale)["_setlocale"] = _locale.setlocale
