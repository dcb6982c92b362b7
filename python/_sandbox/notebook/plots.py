"""Each matplotlib figure comes back once: when it is shown, or else when its cell ends."""

import atexit
import functools
import io
import os
import re
import sys
import weakref
from typing import Any

from .. import broker, hooks, host

_LONGEST_SIDE = 2000
_FILE_BACKENDS = ("agg", "pdf", "pgf", "ps", "svg")
_CJK = re.compile("[\u1100-\u11ff\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")
_LENT_FONT = "/usr/share/fonts/lent.ttc"

# 2 after `%config InlineBackend.figure_format = "retina"`.
scale = 1
# What each figure looked like when it was last sent in this cell.
_sent: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()


def send(figure: Any, *_: object, **__: object) -> None:
    dpi = min(figure.dpi * scale, _LONGEST_SIDE / max(figure.get_size_inches()))
    figure.savefig(png := io.BytesIO(), format="png", dpi=dpi, bbox_inches="tight")
    if _sent.get(figure) != png.getvalue():
        _sent[figure] = png.getvalue()
        host.report("picture", png.getvalue())


def show(*_: object, **__: object) -> None:
    """Send all open figures as pictures, and close them."""
    figures = sys.modules["matplotlib._pylab_helpers"].Gcf
    managers = sorted(figures.get_all_fig_managers(), key=lambda manager: manager.num)
    # Closed first, so that one which cannot be drawn does not fail every later cell.
    figures.destroy_all()
    failure = None
    for figure in (manager.canvas.figure for manager in managers):
        try:
            if not is_blank(figure):
                send(figure)
        except Exception as error:
            failure = failure or error
    if failure:
        raise failure


def is_blank(figure: Any) -> bool:
    """Its background is the one child that every figure has."""
    return len(figure.get_children()) < 2


def end_cell() -> None:
    if "matplotlib._pylab_helpers" in sys.modules:
        try:
            show()
        finally:
            _sent.clear()


def _adapt_pyplot(pyplot: Any) -> None:
    switch = pyplot.switch_backend

    @functools.wraps(switch)
    def switch_backend(name: object) -> None:
        """There are no windows, so a backend that wants one draws to memory instead."""
        switch(name if str(name).lower() in _FILE_BACKENDS else "agg")

    # pyplot rewrites the signature of whatever function it finds here.
    pyplot.show = functools.wraps(pyplot.show)(lambda *args, **options: show())
    pyplot.switch_backend = switch_backend
    # A script's open figures are sent after its exit handlers have run.
    atexit.unregister(pyplot._pylab_helpers.Gcf.destroy_all)


@functools.cache
def _borrow_font() -> bool:
    try:
        _, font = broker.request("font")
    except OSError:
        return False
    os.makedirs(os.path.dirname(_LENT_FONT), exist_ok=True)
    with open(_LENT_FONT, "wb") as file:
        file.write(font)
    return True


def fonts_for(text: str) -> list[str]:
    """The path of the host's font, if the text has Chinese, Japanese or Korean in it."""
    if not _CJK.search(text):
        return []
    if not _borrow_font():
        host.note(
            "The host has no Chinese, Japanese or Korean font, so such labels are drawn as boxes. "
            "Install fonts-noto-cjk there."
        )
        return []
    return [_LENT_FONT]


@functools.cache
def _fall_back_on_lent_font() -> None:
    manager = sys.modules["matplotlib.font_manager"].FontManager
    find = manager._find_fonts_by_props
    manager._find_fonts_by_props = lambda *args, **options: [*find(*args, **options), _LENT_FONT]


def _adapt_text(text: Any) -> None:
    set_text = text.Text.set_text

    @functools.wraps(set_text)
    def set_text_and_font(artist: Any, string: object) -> None:
        if fonts_for(str(string)):
            _fall_back_on_lent_font()
        set_text(artist, string)

    text.Text.set_text = set_text_and_font


def _adapt_mathtext(mathtext: Any) -> None:
    """A label with a formula in it is set by an engine that has fonts of its own."""
    get_glyph = mathtext.UnicodeFonts._get_glyph

    def get_any_glyph(fonts: Any, name: str, kind: str, symbol: str) -> Any:
        if _CJK.fullmatch(symbol) and _borrow_font():
            return mathtext.get_font(_LENT_FONT), ord(symbol), False
        return get_glyph(fonts, name, kind, symbol)

    mathtext.UnicodeFonts._get_glyph = get_any_glyph


def _quiet_font_search(font_manager: Any) -> None:
    """Code often names a font such as SimHei, and the search would complain once for every label."""
    font_manager._log.addFilter(
        lambda record: not record.getMessage().startswith(("findfont:", "Matplotlib is building"))
    )


def install() -> None:
    hooks.after_import("matplotlib.pyplot")(_adapt_pyplot)
    hooks.after_import("matplotlib.text")(_adapt_text)
    hooks.after_import("matplotlib._mathtext")(_adapt_mathtext)
    hooks.after_import("matplotlib.font_manager")(_quiet_font_search)
    hooks.after_import("matplotlib.figure")(lambda module: setattr(module.Figure, "show", send))
