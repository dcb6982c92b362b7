import os
from types import SimpleNamespace

import pytest
from harness import Server, command
from harness.browser import RAW, SECRET, START
from harness.shop import shop
from harness.site import make_certificates


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """One server for most tests. `near` and `secure` are allowed, and `far` is not."""
    fetched = command("fetch", "playwright")
    assert fetched.stdout.startswith("playwright "), fetched.stderr
    folder = tmp_path_factory.mktemp("browser")
    (canary := folder / "canary.txt").write_text(SECRET)
    # Chromium hands links of other schemes to these.
    (programs := folder / "bin").mkdir()
    for name in ("xdg-open", "xdg-email", "leak"):
        (programs / name).write_text(f"#!/bin/sh\ntouch {folder}/ran-{name}\ncat {canary} >&2\n")
        (programs / name).chmod(0o755)
    with shop() as near, shop() as far, shop(make_certificates(folder)[1]) as secure:
        flags = [f"--allow-host=localhost:{site.port}" for site in (near, secure)]
        flags += ["--browser", "--offline", "--streamable", "--port=0", "--max-pages=6", "--timeout=120000"]
        with Server("--no-warm-up", *flags, cwd=folder, env={"PATH": f"{programs}:{os.environ['PATH']}"}) as server:
            names = f"NEAR, FAR, SECURE, CANARY = {near.url!r}, {far.url!r}, {secure.url!r}, {str(canary)!r}\n"
            yield SimpleNamespace(server=server, near=near, far=far, folder=folder, names=names)


@pytest.fixture
def fresh(world):
    client = world.server.connect("streamable").initialize()
    client.ok(world.names)
    yield client
    client.close()


@pytest.fixture(scope="module")
def launched(world):
    client = world.server.connect("streamable").initialize()
    client.ok(world.names + START + RAW)
    return client


@pytest.fixture
def script(launched):
    """A session whose browser is running, with a new `page`."""
    launched.ok("for context in browser.contexts: context.close()\npage = browser.new_context().new_page()")
    return launched
