"""Playwright scripts drive a real Chromium."""

import json
import shutil
import tempfile
from pathlib import Path

from harness import CACHE, ROOT, command, eventually, has_ended
from harness.browser import START, chromiums, footprint, picture_size, refusal
from harness.manual import examples
from harness.shop import ITEMS


def test_a_sync_script_logs_in_pages_through_a_list_and_returns_a_screenshot(fresh):
    reply = fresh.ok("""
from playwright.sync_api import expect, sync_playwright

with sync_playwright() as p:
    browser = p.chromium.launch(headless=True)
    page = browser.new_page(viewport={"width": 400, "height": 300})
    page.goto(NEAR + "/sign-in")
    page.get_by_label("User").fill("ann")
    page.get_by_label("Password").fill("sesame")
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url("**/catalogue")
    items = []
    for number in range(1, 10):
        expect(page.get_by_role("heading")).to_have_text(f"Page {number} for ann", timeout=60000)
        items += page.locator("li").all_inner_texts()
        if page.get_by_text("Next").is_disabled():
            break
        page.get_by_text("Next").click()
    print(items)
    shot = page.screenshot(path="list.png")
    browser.close()
shot""")
    assert reply.startswith(f"{ITEMS}\n")
    assert "refused" not in reply, "Chromium made a connection of its own"
    assert picture_size(reply) == picture_size(fresh.call("read_file", path="list.png")) == (400, 300)
    assert fresh.ok("import asyncio\nawait asyncio.create_task(asyncio.sleep(0, 5))") == "5"


def test_an_async_script_does_the_same_and_opens_pages_side_by_side(fresh):
    reply = fresh.ok("""
import asyncio
from playwright.async_api import async_playwright, expect

async def heading(context, path):
    page = await context.new_page()
    await page.goto(path)
    return await page.inner_text("h1")

async def main():
    async with async_playwright() as p:
        browser = await p.chromium.launch()
        context = await browser.new_context(base_url=NEAR, viewport={"width": 400, "height": 300})
        page = await context.new_page()
        await page.goto("/sign-in")
        await page.get_by_label("User").fill("ann")
        await page.fill("[name=password]", "sesame")
        async with page.expect_response("**/items?page=1") as first:
            await page.get_by_role("button", name="Sign in").click()
        assert (await first.value).ok
        items = []
        for number in range(1, 10):
            await expect(page.get_by_role("heading")).to_have_text(f"Page {number} for ann", timeout=60000)
            items += await page.get_by_role("listitem").all_inner_texts()
            if await page.get_by_text("Next").is_disabled():
                break
            await page.get_by_text("Next").click()
        print(items)
        display(await page.screenshot())
        print(await asyncio.gather(heading(context, "/a"), heading(context, "/b")))
        print(sum(await asyncio.gather(*(page.evaluate("n => n", n) for n in range(1500)))))
        await browser.close()

asyncio.run(main())""")
    assert reply == f"{ITEMS}\n['Alpha', '東京']\n{sum(range(1500))}\n"
    assert picture_size(reply) == (400, 300)


def test_the_manuals_example_as_a_cell_and_as_a_scraper(world, fresh):
    code = examples("docs/browser.md", "python")[0].replace("https://example.com", f"{world.near.url}/a")
    reply = fresh.ok(code)
    assert (reply, picture_size(reply)) == ("Alpha\n", (1280, 720))
    assert fresh.call("python-scraper-executor", code=code, libraries=["playwright"]).startswith("Alpha\n")


def test_handlers_of_the_sync_api_may_call_back_into_it(script):
    reply = script.ok("""
import threading
seen = []
page.on("response", lambda response: seen.append((response.text(), threading.current_thread().name)))
page.route("**/a", lambda route: route.fulfill(body=route.fetch().text().upper(), content_type="text/html"))
page.on("dialog", lambda dialog: dialog.accept("yes"))
page.expose_function("double", lambda number: number * 2)
page.goto(NEAR + "/a")
with page.expect_popup() as popup:
    page.evaluate("void open('about:blank')")
page.evaluate("async () => [prompt(), await double(21)]"), popup.value.url, seen[0]""")
    assert reply == "(['yes', 42], 'about:blank', ('<H1>ALPHA</H1>', 'MainThread'))"


def test_values_files_and_state_travel_both_ways(script):
    assert script.ok("page.evaluate('text => text + text', '東京\\n😀' * 600_000) == '東京\\n😀' * 1_200_000") == "True"
    reply = script.ok("""
from pathlib import Path
page.goto(NEAR + "/login")
page.set_content("<input type=file><a href=/report>get</a>")
Path("mine.txt").write_text("my own")
page.set_input_files("input", "mine.txt")
print(page.eval_on_selector("input", "async ({files}) => [files[0].name, await files[0].text()]"))
with page.expect_download() as started:
    page.click("a")
started.value.save_as("kept.csv")
print(started.value.suggested_filename, Path("kept.csv").read_bytes(), started.value.path().read_bytes())
page.context.storage_state(path="state.json")
print(browser.new_context(storage_state="state.json").request.get(NEAR + "/whoami").text())
print(page.pdf()[:4], p.devices["Pixel 5"]["is_mobile"])""")
    expected = ["['mine.txt', 'my own']", r"report.csv b'k,v\na,1\n' b'k,v\na,1\n'", "user=ann", "b'%PDF' True"]
    assert reply.splitlines()[:4] == expected


def test_https_is_verified(script):
    assert "ERR_CERT_AUTHORITY_INVALID" in refusal(script, "page.goto(SECURE + '/a')")
    assert script.ok("browser.new_page(ignore_https_errors=True).goto(SECURE + '/a').text()") == "'<h1>Alpha</h1>'"


def test_errors_and_interrupts_leave_the_page_usable(script):
    assert "TimeoutError: Page.click: Timeout 50ms exceeded" in refusal(script, "page.click('nothing', timeout=50)")
    assert "not valid Unicode" in refusal(script, "page.set_content('\\ud800')")
    assert "may carry 16 MiB" in refusal(script, "page.set_content('x' * (17 << 20))")
    assert "keeps its state" in script.run("page.wait_for_selector('nothing', timeout=0)", timeout_ms=1000)
    assert script.ok("page.evaluate('1 + 1')") == "2"


def test_pages_are_bounded(script):
    script.ok("pages = [page.context.new_page() for _ in range(5)]")
    assert "at most 6 pages" in refusal(script, "page.context.new_page()")
    reply = script.ok("""
with page.context.expect_page() as opened:
    page.evaluate("void open('about:blank')")
opened.value.is_closed() or opened.value.wait_for_event("close")
pages.pop().close()
page.context.new_page()
len(page.context.pages)""")
    assert reply.startswith("6\n[A pop-up was closed")
    script.ok("contexts = [browser.new_context() for _ in range(5)]")
    assert "at most 6 contexts" in refusal(script, "browser.new_context()")


def test_two_sessions_share_no_cookies_and_a_browser_ends_with_its_session(world, script, fresh):
    whoami = "page.goto(NEAR + '/whoami').text()"
    assert script.ok("page.goto(NEAR + '/login')\n" + whoami) == "'user=ann'"
    assert fresh.ok(START + whoami + ", page.context.cookies()") == "('', [])"
    processes, folder = footprint(chromiums(world.server)[-1])
    assert folder.is_dir()
    fresh.manage("close")
    eventually(lambda: all(map(has_ended, processes)) and not folder.exists())
    assert script.ok(whoami) == "'user=ann'"


RELAUNCH = "browser = p.chromium.launch()\npage = browser.new_page()\npage.goto(NEAR + '/a').ok"


def test_after_a_crash_or_a_rollback_the_next_launch_works(world, fresh):
    fresh.ok(START)
    waiting = fresh.start_call("run_python", code="page.goto(NEAR + '/stall')")
    eventually(lambda: "/stall" in world.near.paths)
    chromiums(world.server)[-1].kill()
    assert fresh.reply(waiting).is_error
    eventually(lambda: "Chromium ended unexpectedly" in refusal(fresh, "page.title()"))
    assert fresh.ok(RELAUNCH) == "True"

    processes, _ = footprint(chromiums(world.server)[-1])
    processes[0].kill()
    eventually(lambda: all(map(has_ended, processes)))
    assert "TargetClosedError: Page.title: Playwright's driver ended" in refusal(fresh, "page.title()")
    assert fresh.ok("browser.close()\n" + RELAUNCH) == "True"

    processes, _ = footprint(chromiums(world.server)[-1])
    assert "was undone" in fresh.run("import os\nos._exit(3)")
    eventually(lambda: all(map(has_ended, processes)))
    assert fresh.ok("old = page\n" + RELAUNCH) == "True"
    assert "rolled back" in refusal(fresh, "old.title()")


def test_a_fork_has_no_browser_and_leaves_the_original_its_own(script):
    script.manage("fork", name="copy")
    assert "rolled back or forked" in script.run("page.title()", session="copy")
    script.manage("close", session="copy")
    assert script.ok("page.evaluate('1 + 1')") == "2"


def test_a_browser_starts_at_first_use_is_bounded_and_stops_when_idle(world, serve):
    flags = ["--browser", "--browser-idle=2", "--max-browsers=1", "--max-download=1", "--timeout=120000"]
    server = serve(*flags, "--browser-path", shutil.which("chromium"))
    client = server.stdio.initialize()
    assert "Playwright" in client.tools()["run_python"]["description"]
    client.ok("import playwright.sync_api")
    assert not server.children("run-driver")

    assert "--max-browsers" in refusal(client, START + "p.chromium.launch()")
    client.ok("page.wait_for_timeout(2500)")
    processes, folder = footprint(chromiums(server)[0])
    eventually(lambda: all(map(has_ended, processes)) and not folder.exists())
    assert "--browser-idle" in refusal(client, "page.title()")

    client.ok("""
page = p.chromium.launch().new_page()
def download(size):
    with page.expect_download() as started:
        page.evaluate('''size => Object.assign(document.createElement("a"),
            {href: URL.createObjectURL(new Blob([new Uint8Array(size)])), download: "zeros"}).click()''', size)
    return started.value.path().stat().st_size
assert download(1000) == 1000""")
    assert "the network is off" in refusal(client, f"page.context.request.get('{world.far.url}')")
    assert "--max-download" in refusal(client, "download(2 << 20)\npage.wait_for_timeout(60000)")


def test_a_killed_server_leaves_no_browser_and_the_next_clears_its_files(world, serve):
    with tempfile.TemporaryDirectory() as temporary:
        server = serve("--browser", "--timeout=120000", env={"TMPDIR": temporary})
        server.stdio.initialize().ok(START)
        processes, folder = footprint(chromium := chromiums(server)[0])
        # It cannot now notice that its driver is gone.
        chromium.suspend()
        server.process.kill()
        eventually(lambda: all(map(has_ended, processes)))
        assert folder.is_dir()
        report = command("doctor", "--browser", "--timeout=120000", env={"TMPDIR": temporary})
        assert "opens a page (version " in report.stdout
        assert not list(Path(temporary).iterdir())


def test_fetch_takes_the_pinned_wheel_from_the_index_and_no_other(world, tmp_path):
    pin = json.loads((ROOT / "pyodide-packages/playwright.json").read_text())
    (wheel,) = [wheel for wheel in pin["wheels"].values() if (CACHE / "wheels" / wheel["sha256"]).exists()]
    name, pages = wheel["file_name"], world.near.pages
    pages["/simple/playwright/"] = f'<a href="/{name}">{name}</a>'.encode()
    (cache := tmp_path / "cache").mkdir()
    for entry in CACHE.iterdir():
        if not entry.name.startswith(("wheels", "playwright")):
            (cache / entry.name).symlink_to(entry)

    def fetch(*arguments):
        return command("fetch", *arguments, "--index-url", f"{world.near.url}/simple", "--cache-dir", cache)

    pages[f"/{name}"] = b"another file"
    assert f"should be {wheel['sha256']}" in fetch("playwright").stderr
    pages[f"/{name}"] = (CACHE / "wheels" / wheel["sha256"]).read_bytes()
    assert fetch("playwright").stdout == fetch("playwright", "--offline").stdout == f"playwright {pin['version']}\n"
    assert f"some that do: {pin['version']}" in fetch("playwright==1.0").stderr


def test_without_the_flag_the_import_names_it(world, client):
    assert "Playwright" not in client.tools()["run_python"]["description"]
    assert "--browser" in refusal(client, "from playwright.sync_api import sync_playwright")
    client.ok("%pip install playwright")
    assert "ImportError: the browser is off; start the server with --browser" in refusal(client, "import playwright")


def test_a_missing_chromium_and_bad_settings_are_explained(world, tmp_path):
    nowhere = {"PATH": tmp_path}
    report = command("doctor", "--browser", env=nowhere, cwd=tmp_path)
    assert report.returncode == 1 and "apt install chromium" in report.stdout
    assert "apt install chromium" in command("run", "--browser", "-c", START, env=nowhere).stderr
    for flags, env, reason in [
        (["--browser", "--browser-path", tmp_path], {}, "not an executable"),
        (["--browser"], {"PYODIDE_BROWSER_PATH": tmp_path / "none"}, "not an executable"),
        (["--max-pages=3"], {}, "--browser"),
        (["--browser", "-v", f"{tmp_path}:/mnt/tmp:ro"], {"TMPDIR": tmp_path}, "the browsers' profiles"),
    ]:
        outcome = command("run", *flags, "-c", "print('started')", env=env)
        assert outcome.returncode != 0 and reason in outcome.stderr
    assert command("run", "--browser", "-v", f"{tmp_path}:/mnt/tmp:ro", "-c", "print('started')").stdout == "started\n"
