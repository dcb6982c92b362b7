"""C's `iconv` for lxml, made of Python's codecs. js/libc/iconv.js has lxml's libraries call it.

Emscripten's own has few encodings, and writes `*` for a character that the encoding lacks. This can go when Pyodide
builds lxml with GNU libiconv, as lxml's own wheels are.
"""

import codecs
import ctypes
import encodings.aliases
import errno
import functools
import itertools
import re
from typing import Any

from ... import hooks, host

# iconv's names that Python lacks, in lower case and without punctuation.
_ALIASES = {
    **dict.fromkeys(["ucs4", "ucs4be", "iso10646ucs4", "csucs4"], "utf-32-be"),
    **dict.fromkeys(["ucs4le", "wchart"], "utf-32-le"),
    **dict.fromkeys(["ucs2", "ucs2be", "iso10646ucs2", "csunicode", "unicodebig"], "utf-16-be"),
    **dict.fromkeys(["ucs2le", "unicodelittle"], "utf-16-le"),
    **dict.fromkeys(["bigfive", "cnbig5"], "big5"),
    **dict.fromkeys(["cngb", "csgb2312"], "gb2312"),
    **dict.fromkeys(["mac", "csmacintosh"], "mac_roman"),
    **dict.fromkeys(["big5hkscs2001", "big5hkscs2004", "big5hkscs2008"], "big5hkscs"),
    **dict.fromkeys(["cp50221", "iso2022jpms"], "iso2022_jp_ext"),
    "cseuckr": "euc_kr",
    "macarabic": "mac_arabic",
    "maccroatian": "mac_croatian",
    "macromania": "mac_romanian",
    "macukraine": "mac_cyrillic",
    "msee": "cp1250",
    "mscyrl": "cp1251",
    "msansi": "cp1252",
    "msgreek": "cp1253",
    "msturk": "cp1254",
    "mshebr": "cp1255",
    "msarab": "cp1256",
    "winbaltrim": "cp1257",
    "windows874": "cp874",
    "windows936": "gbk",
}
# Python's codecs that turn bytes into text but are no character sets.
_NOT_CHARSETS = {"charmap", "idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}

_Size = ctypes.c_size_t
_SizePointer = ctypes.POINTER(_Size)


def _normalise(name: str) -> str:
    """Returns the name in lower case and without punctuation, both of which iconv ignores."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


@functools.cache
def _codec_names() -> dict[str, str]:
    """Returns the name of Python's codec for each normalised name."""
    aliases = encodings.aliases.aliases
    return {_normalise(name): codec for alias, codec in aliases.items() for name in (alias, codec)} | _ALIASES


def _find_codec(name: str) -> codecs.CodecInfo:
    """Returns the codec for one of iconv's names. Raises LookupError if Python has no such character set."""
    codec = codecs.lookup(_codec_names().get(_normalise(name), name))
    if not codec._is_text_encoding or codec.name in _NOT_CHARSETS:
        raise LookupError(name)
    return codec


@functools.lru_cache(1 << 14)
def _is_misencoded(character: str, codec: str) -> bool:
    """Whether Python would write bytes that a reader takes for something else, as Shift JIS's backslash for `¥`."""
    data = character.encode(codec, "ignore")
    # In EUC-KR, Python alone joins a rare syllable's letters into the syllable again.
    return bool(data) and (data.decode(codec, "replace") != character or (codec == "euc_kr" and len(data) > 2))


class _Converter:
    """The state of one conversion, which an `iconv_t` descriptor stands for."""

    def __init__(self, target: str, source: str) -> None:
        self._decoder = _find_codec(source).incrementaldecoder("strict")
        self._target = _find_codec(target)
        # For a character that the encoding lacks, libxml2 would write this same reference, at the cost of two more
        # calls.
        self._encoder = self._target.incrementalencoder("xmlcharrefreplace")

    def _encode(self, text: str) -> bytes:
        if not self._target.name.startswith("utf"):
            for character in set(text):
                if not character.isascii() and _is_misencoded(character, self._target.name):
                    text = text.replace(character, f"&#{ord(character)};")
        return self._encoder.encode(text)

    def convert(self, data: bytes, capacity: int) -> tuple[int, bytes, int]:
        """Returns the count of bytes taken, at most `capacity` bytes of output, and the errno of an early stop or 0."""
        decoder_state, encoder_state = self._decoder.getstate(), self._encoder.getstate()
        stop_errno = 0
        while True:
            try:
                output = self._encode(self._decoder.decode(data))
            except UnicodeDecodeError as error:
                # The error's own bytes may lack a byte order mark that `data` begins with.
                data, stop_errno = data[: error.start + len(data) - len(error.object)], errno.EILSEQ
            else:
                if len(output) <= capacity:
                    break
                data, stop_errno = data[: len(data) * capacity // len(output)], errno.E2BIG
            self._decoder.setstate(decoder_state)
            self._encoder.setstate(encoder_state)
        # The caller keeps an incomplete character, and gives it again with the rest.
        incomplete, shift_state = self._decoder.getstate()
        self._decoder.setstate((b"", shift_state))
        if output and not stop_errno and self._target.name != "utf-8":
            # libxml2 2.9.10 converts 64 KiB of its output at a time, and drops the rest unless it is told to go on.
            stop_errno = errno.E2BIG
        return len(data) - len(incomplete), output, stop_errno or (errno.EINVAL if incomplete else 0)


_converters: dict[int, _Converter] = {}
_descriptors = itertools.count(1)


def _open(target: bytes, source: bytes) -> int:
    """`iconv_open`. Returns a descriptor, or an errno negated."""
    names = [name.decode("latin-1").upper() for name in (target, source)]
    try:
        converter = _Converter(*names)
    except LookupError:
        # The HTML parser goes on in Latin-1, and raises nothing.
        host.note(f"lxml has no encoding named {next(name for name in names if name != 'UTF-8')} here.")
        return -errno.EINVAL
    _converters[descriptor := next(_descriptors)] = converter
    return descriptor


def _convert(descriptor: int, source: Any, source_left: Any, target: Any, target_left: Any) -> int:
    """`iconv`. Returns 0, or an errno negated. libxml2 never passes the null pointers that ask for a reset."""
    try:
        data = ctypes.string_at(source[0], source_left[0])
        taken, output, stop_errno = _converters[descriptor].convert(data, target_left[0])
    except MemoryError:
        # ctypes would report success for a callback that raises.
        return -errno.ENOMEM
    ctypes.memmove(target[0], output, len(output))
    source[0] += taken
    source_left[0] -= taken
    target[0] += len(output)
    target_left[0] -= len(output)
    return -stop_errno


def _close(descriptor: int) -> int:
    """`iconv_close`. Returns 0, or an errno negated."""
    return 0 if _converters.pop(descriptor, None) else -errno.EBADF


@functools.cache
def _callbacks() -> list[Any]:
    """Returns the three functions as C callbacks. The cache keeps them alive, as C holds only their addresses."""
    return [
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p)(_open),
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, *[_SizePointer] * 4)(_convert),
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(_close),
    ]


def _connect(_lxml: Any) -> None:
    host.js.connectIconv(*(ctypes.cast(callback, ctypes.c_void_p).value for callback in _callbacks()))


def install() -> None:
    hooks.after_import("lxml")(_connect)
