"""Makes the HTTP libraries that would use a browser's `fetch` under Pyodide use sockets instead.

There is no browser here. Each patch is needed for as long as its library has a special case for Pyodide.
"""

import importlib
import sys
import types
from typing import Any

from .. import hooks


def _set_module_members(name: str, **members: object) -> None:
    """Sets `members` on the module `name`. If the module is not imported, an empty one takes its place."""
    vars(sys.modules.setdefault(name, types.ModuleType(name))).update(members)


def _httpx_transport(name: str) -> Any:
    """Returns httpx's ordinary transport class in place of the `fetch` one called `name`."""
    if not name.endswith("JavascriptFetchTransport"):
        raise AttributeError(name)
    return getattr(importlib.import_module("httpx._transports.httpcore"), name.replace("JavascriptFetch", "HTTPCore"))


def _adapt_pyodide_http(http: Any) -> None:
    def lazily(name: str) -> Any:
        return lambda *args, **options: getattr(importlib.import_module(f"{__package__}.fetch"), name)(*args, **options)

    http.pyfetch, http.open_url, http.pyxhr._xhr_request = map(lazily, ("pyfetch", "open_url", "xhr_request"))


def install() -> None:
    _set_module_members("urllib3.contrib.emscripten", inject_into_urllib3=lambda: None)
    transports = ["JavascriptFetchTransport", "AsyncJavascriptFetchTransport"]
    _set_module_members("httpx._transports.jsfetch", __all__=transports, __getattr__=_httpx_transport)
    # Code written for Pyodide calls `pyodide_http` to make `requests` use `fetch`. Its patches become no-ops.
    patches = ["patch_all", "patch_requests", "patch_urllib"]
    hooks.after_import("pyodide_http")(
        lambda module: _set_module_members(module.__name__, **dict.fromkeys(patches, lambda: None))
    )
    hooks.after_import("pyodide.http")(_adapt_pyodide_http)
