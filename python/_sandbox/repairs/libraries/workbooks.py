"""Keeps openpyxl from deleting a workbook's pictures when Pillow could not be installed.

Without Pillow, openpyxl reads no pictures, says nothing, and saves the workbook without them.
"""

import functools
import sys
from typing import Any

from ... import hooks

_MESSAGE = (
    "the workbook was not saved, as it would lose its pictures: openpyxl needs Pillow to keep them, and Pillow could "
    "not be installed when openpyxl was imported. Make it available (`pyodide-mcp fetch pillow` for an offline "
    "server), and reset the session."
)


def _refuse_lossy_saves(openpyxl: Any) -> None:
    if sys.modules["openpyxl.drawing.image"].PILImage:
        return
    reader_class = sys.modules["openpyxl.reader.excel"].ExcelReader
    read, save = reader_class.read, openpyxl.Workbook.save

    @functools.wraps(read)
    def read_and_mark(reader: Any) -> None:
        read(reader)
        reader.wb._has_unread_pictures = any(name.startswith("xl/media/") for name in reader.valid_files)

    @functools.wraps(save)
    def save_unless_lossy(workbook: Any, filename: Any) -> None:
        if getattr(workbook, "_has_unread_pictures", False) and not workbook.read_only:
            raise ImportError(_MESSAGE, name="PIL")
        save(workbook, filename)

    reader_class.read, openpyxl.Workbook.save = read_and_mark, save_unless_lossy


def install() -> None:
    hooks.after_import("openpyxl")(_refuse_lossy_saves)
