"""Lets Playwright's own Python client run here, with its driver and Chromium on the server's side
(src/broker/browser/).

`main` calls `install`, whose hooks patch Playwright when the user's code imports it.
"""

import importlib
import sys
from typing import Any

from .. import broker, hooks


def _prepare_playwright(_playwright: Any) -> None:
    """Has the server get the browser ready, and supplies the `greenlet` module that Playwright imports."""
    try:
        broker.request("prepare_browser")
    except OSError as error:
        raise ImportError(error.strerror, name="playwright") from None
    sys.modules["greenlet"] = importlib.import_module(f"{__package__}.greenlets")


def _lazy_adapter(name: str) -> hooks.Hook:
    """Returns an import hook that calls the function `name` of adapters.py, which is imported only then."""
    return lambda module: getattr(importlib.import_module(f"{__package__}.adapters"), name)(module)


def self_test() -> None:
    """For `pyodide-mcp doctor`: opens a page, and prints the browser's version."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch() as browser:
        browser.new_page().set_content("<p>")
        print(browser.version)


def install() -> None:
    hooks.after_import("playwright")(_prepare_playwright)
    hooks.after_import("playwright._impl.out_of_process")(_lazy_adapter("adapt_client"))
    hooks.after_import("playwright._impl.artifact")(_lazy_adapter("adapt_downloads"))
    hooks.after_import("playwright.sync_api")(_lazy_adapter("adapt_sync_api"))
    hooks.after_import("playwright.async_api")(_lazy_adapter("adapt_async_api"))
