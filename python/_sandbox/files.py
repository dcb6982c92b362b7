"""Files on behalf of the server: the file tools, transfers, long output, and the note on those that a call wrote."""

import contextlib
import hashlib
import io
import itertools
import json
import os
import stat

from . import broker, host
from .packages import installer

_MOST_NAMED = 12
_PIECE = 1 << 20
# Of the longer side.
_PAGE_PIXELS = 1400
# Hidden, so that it is not among the files that the user's code lists.
_OUTPUTS = "/home/pyodide/.output"
_MOST_OUTPUTS = 4
_output_numbers = itertools.count(1)


def read(path: str, offset: int, limit: int) -> None:
    if os.path.isdir(path):
        listing = [
            (entry.name, None if entry.is_dir() else entry.stat(follow_symlinks=False).st_size)
            for entry in os.scandir(path)
        ]
        host.report("payload", json.dumps(listing).encode(), size=None)
        return
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(min(offset, size))
        host.report("payload", file.read(min(limit, size)), size=size, path=host.clip(os.path.abspath(path)))


def write(path: str, content: bytes, append: bool, replaces: str | None) -> None:
    """`replaces` is the SHA-256 that the file must have. A path that leads to a mount is written by the server."""
    request = {"path": os.path.realpath(path), "append": append, "replaces": replaces}
    if broker.request({"write_file": request}, content)[0]:
        return
    if replaces:
        with open(path, "rb") as earlier:
            if hashlib.sha256(earlier.read()).hexdigest() != replaces:
                raise OSError("something else changed it meanwhile; read it and try again")
    _write_own(path, content, append)


def _write_own(path: str, content: bytes, append: bool = False) -> None:
    _refuse_if_read_only(path)
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "ab" if append else "wb") as file:
        file.write(content)
    host.js.takeWritten()


def _refuse_if_read_only(path: str) -> None:
    if os.path.isfile(path) and not os.stat(path).st_mode & 0o222:
        raise PermissionError("it is read-only")


def _from_url(path: str) -> str:
    """A URL cannot tell an absolute path from one in the working folder. What is at the root decides."""
    return f"/{path}" if os.path.lexists(f"/{path.partition('/')[0]}") else path


def receive(path: str, size: int) -> None:
    """Replaces the file whole or not at all."""
    path = os.path.realpath(_from_url(path))
    if broker.request({"receive_file": {"path": path}})[0]:
        return
    _refuse_if_read_only(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    partial = f"{os.path.dirname(path)}/.partial-{os.urandom(8).hex()}"
    try:
        with open(partial, "xb") as file:
            # A file in memory would otherwise be copied each time that it grows.
            file.truncate(size)
            while file.tell() < size and (piece := broker.request({"read_parcel": {"offset": file.tell()}})[1]):
                file.write(piece)
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)
        host.js.takeWritten()


def send(path: str) -> None:
    with open(_from_url(path), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        while (offset := file.tell()) < size and (piece := file.read(_PIECE)):
            broker.request({"write_parcel": {"offset": offset}}, piece)


def show_pdf_page(number: int) -> None:
    """Of the PDF in the call's parcel."""
    installer.install_providers(["pypdfium2", "PIL"])
    import pypdfium2

    content = bytearray()
    while piece := broker.request({"read_parcel": {"offset": len(content)}})[1]:
        content += piece
    document = pypdfium2.PdfDocument(bytes(content))
    if not 1 <= number <= len(document):
        raise ValueError(f"it has {len(document)} page(s), counted from 1")
    page, picture = document[number - 1], io.BytesIO()
    page.render(scale=_PAGE_PIXELS / max(page.get_size())).to_pil().save(picture, "PNG")
    host.report("picture", picture.getvalue())
    text = page.get_textpage().get_text_bounded().replace("\r\n", "\n")
    host.report("payload", text.encode(errors="replace"), size=None)
    more = f" For the next, pass page {number + 1}." if number < len(document) else ""
    host.note(f"Page {number} of {len(document)}.{'' if text.strip() else ' It has no text.'}{more}")


def keep_output(text: bytes) -> None:
    """Only the last few are kept, as the working folder is in the session's memory."""
    number = next(_output_numbers)
    with contextlib.suppress(OSError):
        os.remove(f"{_OUTPUTS}/{number - _MOST_OUTPUTS}.txt")
    _write_own(path := f"{_OUTPUTS}/{number}.txt", text)
    host.report("payload", path.encode(), size=None)


def note_written() -> None:
    if (paths := host.js.takeWritten()) is None:
        return
    names, found = [], []
    for path in json.loads(paths):
        with contextlib.suppress(OSError):
            # Libraries keep their caches in hidden folders.
            if stat.S_ISREG((info := os.stat(path)).st_mode) and "/." not in os.path.dirname(path):
                names.append(f"{path.removeprefix(os.getcwd() + '/')} ({info.st_size:,} bytes)")
                found.append(host.clip(path))
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        text = host.clip(f"Files written: {', '.join(names[:_MOST_NAMED])}{more}")
        host.report("files_written", text=text, paths=found[:_MOST_NAMED])
