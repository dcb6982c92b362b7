"""`display`, and how values are shown."""

import builtins
import io
import sys
from typing import Any

from .. import hooks, host
from . import plots, svg

_LONGEST_SIDE = 2000
_LARGEST_PICTURE = 16 << 20
_TEXT_KINDS = ("text/markdown", "text/plain", "text/latex", "text/html")

# For a float that is shown. `%precision` sets it.
float_format = "%r"


def display(*values: object, raw: bool = False, **_options: object) -> None:
    """Show values: pictures as pictures, and anything else as text."""
    for value in values:
        if raw and isinstance(value, dict):
            if picture := _picture_among(value):
                _send(picture)
            else:
                print(next((value[kind] for kind in (*_TEXT_KINDS, "image/svg+xml") if kind in value), value))
        elif (text := show(value)) is not None:
            print(text)


def show(value: Any) -> str | None:
    """Sends the value if it is a picture, and otherwise returns its text."""
    if _is_a(value, "matplotlib.figure", "Figure"):
        if plots.is_blank(value):
            return repr(value)
        plots.send(value)
    elif _is_a(value, "PIL.Image", "Image"):
        _send_pil(value)
    elif _is_a(value, "plotly.basedatatypes", "BaseFigure"):
        _explain_plotly()
    elif picture := _picture_of(value):
        _send(picture)
    elif type(value) is float:
        return float_format % value
    elif _is_a(value, "pandas.io.formats.style", "Styler"):
        return repr(value.data)
    elif _has_default_repr(type(value)) or _is_a(value, "IPython.core.display", "DisplayObject"):
        return (
            _rich(value, "markdown")
            or _rich(value, "latex")
            or _rich(value, "html")
            or _rich(value, "svg")
            or str(_rich(value, "json") or "")
            or repr(value)
        )
    else:
        return repr(value)
    return None


def _has_default_repr(kind: Any) -> bool:
    return kind.__repr__ is object.__repr__


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def html(value: object) -> Any:
    return _rich(value, "html")


def _rich(value: object, form: str) -> Any:
    """IPython's protocol. The method is looked up on the class, as some objects claim to have every attribute."""
    method = getattr(type(value), f"_repr_{form}_", None)
    if not callable(method):
        return None
    if form != "mimebundle":
        data = method(value)
    else:
        # Many such methods need a notebook's front end or a program, and the object's text then has to do.
        try:
            data = method(value, include=None, exclude=None)
        except Exception:
            return None
    return data[0] if isinstance(data, tuple) else data


def _picture_of(value: object) -> Any:
    """The PNG or JPEG that an object offers, or the PNG of its SVG."""
    if picture := _rich(value, "png") or _rich(value, "jpeg"):
        return picture
    if drawing := _rich(value, "svg"):
        return svg.draw(drawing)
    return _picture_among(_rich(value, "mimebundle"))


def _picture_among(bundle: Any) -> Any:
    """The same, for an object's forms by their media types."""
    forms = bundle if isinstance(bundle, dict) else {}
    picture = forms.get("image/png") or forms.get("image/jpeg")
    return svg.draw(forms["image/svg+xml"]) if not picture and "image/svg+xml" in forms else picture


def _send(picture: bytes | str) -> None:
    if isinstance(picture, str):
        import base64

        picture = base64.b64decode(picture)
    if len(picture) > _LARGEST_PICTURE:
        host.note("A picture was left out: it is over 16 MiB.")
    else:
        host.report("picture", bytes(picture))


def _send_pil(image: Any, *_: object, **__: object) -> None:
    image = image.copy() if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else image.convert("RGB")
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(png := io.BytesIO(), "png", compress_level=3)
    _send(png.getvalue())


def _explain_plotly(*_: object, **__: object) -> None:
    host.note(
        "Plotly figures need a browser to be drawn. Save one with fig.write_html(path), or draw it with matplotlib."
    )


def _adapt_ipython(functions: Any) -> None:
    """A reply cannot take output back, and the original `clear_output` would put terminal codes in it."""
    functions.display, functions.clear_output = display, lambda wait=False: None


def _widen_tables(pandas: Any) -> None:
    """A model reads long lines well, and cannot see columns that are left out."""
    for option, value in {"width": 200, "max_columns": 50, "max_colwidth": 100}.items():
        pandas.set_option(f"display.{option}", value)


def install() -> None:
    vars(builtins)["display"] = display
    hooks.after_import("IPython.core.display_functions")(_adapt_ipython)
    hooks.after_import("PIL.Image")(lambda module: setattr(module.Image, "show", _send_pil))
    hooks.after_import("plotly.basedatatypes")(lambda module: setattr(module.BaseFigure, "show", _explain_plotly))
    hooks.after_import("pandas")(_widen_tables)
