"""SVG as a picture that a model can look at (src/guest/svg.rs)."""

import glob
import re
from pathlib import Path

from pyodide.ffi import to_js

from .. import host
from ..repairs.libraries.pillow import FONTS
from . import plots

_ROOT_WITHOUT_NAMESPACE = re.compile(r"<svg\b(?![^>]*\sxmlns=)")


def draw(source: str | bytes) -> bytes | None:
    """The PNG. If there can be none, a note says why."""
    text = source if isinstance(source, str) else bytes(source).decode(errors="replace")
    # A page may leave the namespace out.
    text = _ROOT_WITHOUT_NAMESPACE.sub('<svg xmlns="http://www.w3.org/2000/svg"', text.strip())
    fonts = [to_js(Path(path).read_bytes()) for path in _fonts_for(text)]
    result = host.js.ops.op_draw_svg(to_js(text.encode(errors="replace")), to_js(fonts))
    if hasattr(result, "error"):
        host.note(f"This SVG could not be drawn: {result.error}.")
        return None
    png: bytes = result.png.to_bytes()
    return png


def _fonts_for(text: str) -> list[str]:
    if not re.search(r"<(\w+:)?text\b", text):
        return []
    fonts = sorted(glob.glob(f"{FONTS}/*.ttf"))
    if not fonts:
        host.note("The text of this SVG is left out: its font is in matplotlib's wheel, which could not be fetched.")
    return fonts + plots.fonts_for(text)
