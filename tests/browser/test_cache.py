"""The cache is safe to delete under a server with a browser."""

import shutil

from harness import CACHE, command
from harness.browser import START
from harness.packages import cache_without_packages


def test_the_browser_starts_again_after_its_driver_was_deleted(serve, tmp_path):
    assert command("fetch", "playwright").returncode == 0
    cache = cache_without_packages(tmp_path / "cache", compiled=True)
    shutil.copytree(CACHE / "wheels", cache / "wheels")
    client = serve("--browser", "--offline", "--cache-dir", cache, "--timeout=200000").stdio
    for session in "ab":
        assert client.ok(f"{START}print(page.evaluate('6 * 7')); p.stop()", session=session).startswith("42\n")
        [driver] = cache.glob("playwright-*")
        shutil.rmtree(driver)
