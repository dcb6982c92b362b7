"""Patches Pillow to find fonts by name, to save pictures as PDF, and to refuse compressions that its libtiff lacks."""

import functools
import importlib
import os
from typing import Any

from ... import hooks

FONT_FOLDER = "/usr/share/fonts/truetype/dejavu"
_FAX_COMPRESSIONS = {"tiff_ccitt", "group3", "group4"}
_WRITABLE_COMPRESSIONS = {"raw", "tiff_lzw", "packbits", *_FAX_COMPRESSIONS}
_READABLE_COMPRESSIONS = {"tiff_raw_16", "tiff_thunderscan", "tiff_sgilog", "tiff_sgilog24", *_WRITABLE_COMPRESSIONS}
# An encoder that has failed frees its file twice when it is collected, which corrupts the heap. This list keeps such
# encoders alive.
_failed_encoders: list[object] = []


class _TiffEncoder:
    """Wraps a libtiff encoder, and adds it to `_failed_encoders` if it fails."""

    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)

    def encode(self, *args: Any) -> Any:
        result = self._encoder.encode(*args)
        if result[1] < 0:
            _failed_encoders.append(self._encoder)
        return result


def _guard_libtiff(image: Any) -> None:
    make_encoder, make_decoder = image.core.libtiff_encoder, image.core.libtiff_decoder

    def libtiff_encoder(mode: str, raw_mode: str, compression: str, *rest: Any) -> _TiffEncoder:
        if compression not in _WRITABLE_COMPRESSIONS:
            raise OSError(f'TIFF compression "{compression}" is not available here; use compression="tiff_lzw"')
        if compression in _FAX_COMPRESSIONS and mode != "1":
            raise OSError(f'TIFF compression "{compression}" takes only black and white; call convert("1") first')
        return _TiffEncoder(make_encoder(mode, raw_mode, compression, *rest))

    def libtiff_decoder(mode: str, raw_mode: str, compression: str, *rest: Any) -> Any:
        if compression not in _READABLE_COMPRESSIONS:
            raise OSError(
                f'TIFF compression "{compression}" is not available in Pillow here; '
                "the tifffile package reads deflate, lzma and zstd"
            )
        return make_decoder(mode, raw_mode, compression, *rest)

    image.core.libtiff_encoder, image.core.libtiff_decoder = libtiff_encoder, libtiff_decoder


def _repair_pdf_plugin(plugin: Any) -> None:
    # The PDF plugin uses the JPEG writer without loading it.
    importlib.import_module("PIL.JpegImagePlugin")
    write_image = plugin._write_image

    def write_opaque_image(picture: Any, *rest: Any) -> Any:
        """Puts a transparent picture on white, the colour of its page. Transparency would need JPEG 2000."""
        if picture.mode in ("RGBA", "LA"):
            page = plugin.Image.new(picture.mode[:-1], picture.size, "white")
            page.paste(picture, mask=picture.getchannel("A"))
            page.encoderinfo, page.encoderconfig = picture.encoderinfo, ()
            picture = page
        return write_image(picture, *rest)

    plugin._write_image = write_opaque_image


def _find_fonts_by_name(module: Any) -> None:
    """Lets `truetype` find the DejaVu fonts by name. Pillow searches for fonts only on the platforms that it knows."""
    truetype = module.truetype

    @functools.wraps(truetype)
    def truetype_by_name(font: Any, *args: Any, **options: Any) -> Any:
        if isinstance(font, str | bytes | os.PathLike) and not os.path.exists(font):
            name = os.path.basename(os.fsdecode(font)).removesuffix(".ttf")
            if name.startswith("DejaVu"):
                font = f"{FONT_FOLDER}/{name}.ttf"
        return truetype(font, *args, **options)

    module.truetype = truetype_by_name


def install() -> None:
    hooks.after_import("PIL.Image")(_guard_libtiff)
    hooks.after_import("PIL.PdfImagePlugin")(_repair_pdf_plugin)
    hooks.after_import("PIL.ImageFont")(_find_fonts_by_name)
