"""Implements `pyodide.http` on urllib, as there is no browser `fetch`. libraries.py imports this at first use."""

import asyncio
import base64
import builtins
import gzip
import io
import json
import shutil
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from pyodide.ffi import to_js
from pyodide.http import HttpStatusError


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class _Response:
    """The base of both response classes. The constructor makes the request and reads the whole body."""

    def __init__(
        self,
        url: str,
        method: str = "GET",
        headers: Any = None,
        body: Any = None,
        redirect: str = "follow",
        timeout: Any = None,
    ) -> None:
        data = body.encode() if isinstance(body, str) else body and builtins.bytes(body)
        request = urllib.request.Request(url, data, dict(headers or {}), method=method.upper())
        handlers = [] if redirect == "follow" else [_NoRedirects]
        try:
            response = urllib.request.build_opener(*handlers).open(request, timeout=timeout)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            self._body: builtins.bytes = response.read()
        self.status, self.status_text, self.url = response.status, response.reason, response.url
        self.headers = {name.lower(): ", ".join(response.headers.get_all(name)) for name in response.headers}
        self.ok, self.redirected = self.status < 300, self.url != url
        if self.headers.get("content-encoding") == "gzip":
            self._body = gzip.decompress(self._body)

    def raise_for_status(self) -> None:
        if self.status >= 400:
            raise HttpStatusError(self.status, self.status_text, self.url)


class FetchResponse(_Response):
    def clone(self) -> FetchResponse:
        return self

    async def bytes(self) -> builtins.bytes:
        return self._body

    async def memoryview(self) -> builtins.memoryview:
        return memoryview(self._body)

    async def buffer(self) -> Any:
        return to_js(self._body).buffer

    async def text(self) -> str:
        return self._body.decode("utf-8-sig", "replace")

    string = text

    async def json(self, **options: Any) -> Any:
        return json.loads(self._body, **options)

    async def unpack_archive(self, *, extract_dir: str | None = None, format: str | None = None) -> None:
        name = urllib.parse.urlsplit(self.url).path.rpartition("/")[2]
        with tempfile.NamedTemporaryFile(suffix=name, buffering=0) as file:
            file.write(self._body)
            shutil.unpack_archive(file.name, extract_dir, format or ("zip" if name.endswith(".whl") else None))


class XHRResponse(_Response):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.status_code, self.content, self.text = self.status, self._body, self._body.decode(errors="replace")

    def json(self, **options: Any) -> Any:
        return json.loads(self._body, **options)


async def pyfetch(
    url: str,
    /,
    *,
    method: str = "GET",
    headers: Any = None,
    body: Any = None,
    redirect: str = "follow",
    **_browser_options: object,
) -> FetchResponse:
    return await asyncio.to_thread(FetchResponse, url, method, headers, body, redirect)


def open_url(url: str) -> io.StringIO:
    return io.StringIO(XHRResponse(url).text)


def xhr_request(method: str, url: str, **options: Any) -> XHRResponse:
    headers, body = dict(options.get("headers") or {}), options.get("data")
    if options.get("params"):
        url += ("&" if "?" in url else "?") + urllib.parse.urlencode(options["params"])
    if options.get("json") is not None:
        body = json.dumps(options["json"])
        headers.setdefault("Content-Type", "application/json")
    if options.get("auth"):
        headers["Authorization"] = f"Basic {base64.b64encode(':'.join(options['auth']).encode()).decode()}"
    return XHRResponse(url, method, headers, body, timeout=options.get("timeout"))
