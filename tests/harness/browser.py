"""What the tests of Playwright share."""

import base64
import contextlib
import struct
from pathlib import Path

import psutil

SECRET = "the canary's song"
START = """
from playwright.sync_api import Error, TimeoutError, expect, sync_playwright
p = sync_playwright().start()
browser = p.chromium.launch()
page = browser.new_page()
"""
# Any message, as a hostile guest could send it: past the client's own checks.
RAW = """
import asyncio
def raw(target, method, **params):
    it = target._impl_obj
    async def call():
        return await it._connection.send_message_to_server(it, method, params, {})
    return p._sync(call())
"""


def refusal(client, code):
    reply = client.run(code)
    assert reply.is_error, reply
    assert SECRET not in reply
    return reply


def picture_size(reply):
    (image,) = reply.images
    return struct.unpack(">II", base64.b64decode(image["data"])[16:24])


def chromiums(server):
    """Each browser's first process."""
    found = []
    for child in server.children("--remote-debugging-pipe"):
        with contextlib.suppress(psutil.Error):
            if child.parent().name() in ("node", "MainThread", "node-MainThread"):
                found.append(child)
    return found


def footprint(chromium):
    """A browser's processes, its driver's included, and its folder."""
    driver = chromium.parent()
    return [driver, *driver.children(recursive=True)], Path(driver.cwd())
