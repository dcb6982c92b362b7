"""Libraries that would use a browser's `fetch` under Pyodide take their ordinary path instead."""

import importlib
import sys
import types
from typing import Any

from .. import hooks


def _stand_in(name: str, **members: object) -> None:
    vars(sys.modules.setdefault(name, types.ModuleType(name))).update(members)


def _httpx_transport(name: str) -> Any:
    if not name.endswith("JavascriptFetchTransport"):
        raise AttributeError(name)
    return getattr(importlib.import_module("httpx._transports.httpcore"), name.replace("JavascriptFetch", "HTTPCore"))


def _adapt_pyodide_http(http: Any) -> None:
    def lazily(name: str) -> Any:
        return lambda *args, **options: getattr(importlib.import_module(f"{__package__}.fetch"), name)(*args, **options)

    http.pyfetch, http.open_url, http.pyxhr._xhr_request = map(lazily, ("pyfetch", "open_url", "xhr_request"))


def install() -> None:
    _stand_in("urllib3.contrib.emscripten", inject_into_urllib3=lambda: None)
    transports = ["JavascriptFetchTransport", "AsyncJavascriptFetchTransport"]
    _stand_in("httpx._transports.jsfetch", __all__=transports, __getattr__=_httpx_transport)
    # The package that code written for Pyodide calls to make `requests` use `fetch`.
    patches = ["patch_all", "patch_requests", "patch_urllib"]
    hooks.after_import("pyodide_http")(
        lambda module: _stand_in(module.__name__, **dict.fromkeys(patches, lambda: None))
    )
    hooks.after_import("pyodide.http")(_adapt_pyodide_http)
