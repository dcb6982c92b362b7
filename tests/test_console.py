"""The console, and a bare EventSource on another origin, in a real browser."""

import json
import shutil

import pytest
from harness import TARGET, eventually
from harness.site import site
from playwright.sync_api import expect, sync_playwright

TOKEN = "the-owners-token"
PLOT = """import matplotlib.pyplot as plt
import pandas as pd

sales = pd.DataFrame({"city": ["Lima", "Oslo", "Pune"] * 2, "sold": [31, 12, 25, 18, 22, 39]})
totals = sales.groupby("city")["sold"].sum()
totals.plot.barh(figsize=(7.5, 1.6))
totals.to_dict()"""
BARE_PAGE = """<h1>A bare EventSource</h1><pre></pre><script>
(async () => {
  const { base, token } = Object.fromEntries(new URLSearchParams(location.search));
  const post = (path, body) =>
    fetch(new URL(path, base), { method: "POST", credentials: "include", body: JSON.stringify(body) });
  if (token) await post("/login", { token });
  const events = token ? new EventSource(base + "/sse", { withCredentials: true }) : new EventSource(base + "/sse");
  const params = { name: "run_python", arguments: { code: "print(6 * 7)" } };
  const call = { jsonrpc: "2.0", id: 1, method: "tools/call", params };
  events.addEventListener("endpoint", ({ data }) => post(data, call));
  events.onmessage = ({ data }) => document.querySelector("pre").append(JSON.parse(data).result.content[0].text);
})();
</script>"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser):
    options = {"viewport": {"width": 900, "height": 640}, "permissions": ["clipboard-read", "clipboard-write"]}
    with browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
        assert faults == []


def open_console(page, server):
    return page.goto(f"http://127.0.0.1:{server.port}/")


def start(page, code):
    """By keyboard alone. Returns the new cell."""
    expect(page.get_by_label("Python")).to_be_focused()
    cell = page.locator(".cell").nth(page.locator(".cell").count())
    page.keyboard.insert_text(code)
    page.keyboard.press("Shift+Enter")
    return cell


def output(cell):
    expect(cell).to_have_attribute("aria-busy", "false")
    return cell.locator(".output").text_content()


def run(page, code):
    return output(start(page, code))


def screenshot(page, name):
    page.screenshot(path=TARGET / f"screenshots/{name}.png", full_page=True)


@pytest.mark.parametrize(("flag", "route"), [("--sse", "/sse"), ("--streamable", "/mcp")])
def test_run_interrupt_and_reset(page, serve, flag, route):
    server, requests = serve(flag, "--port=0"), []
    page.on("request", requests.append)
    open_console(page, server)
    assert run(page, "x = 41\nprint('a  b')") == "a  b\n"
    assert "ZeroDivisionError" in run(page, "x / 0")
    expect(page.locator(".output.error")).to_have_count(1)

    for interrupt in (lambda: page.keyboard.press("Escape"), page.get_by_role("button", name="Interrupt").click):
        page.get_by_label("Python").focus()
        cell = start(page, "while True: pass")
        expect(cell).to_contain_text("running for")
        interrupt()
        assert "Interrupted" in output(cell)
    page.get_by_label("Python").focus()
    assert run(page, "x + 1") == "42"

    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("log")).to_contain_text("The session was reset.")
    page.get_by_label("Python").press("ArrowUp")
    expect(page.get_by_label("Python")).to_have_value("x + 1")
    assert "NameError" in run(page, "")

    origin = f"http://127.0.0.1:{server.port}"
    assert all(request.url.startswith(f"{origin}/") for request in requests)
    assert {r.resource_type for r in requests if r.url == origin + route} == {
        "eventsource" if route == "/sse" else "fetch"
    }


def test_plots_in_light_and_dark(page, server):
    open_console(page, server)
    assert run(page, PLOT) == "{'Lima': 49, 'Oslo': 34, 'Pune': 64}"
    assert page.locator(".cell img").evaluate("picture => picture.naturalWidth") > 400
    backgrounds = {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds[scheme] = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        screenshot(page, f"console-{scheme}")
    assert backgrounds == {"light": "rgb(255, 255, 255)", "dark": "rgb(20, 23, 28)"}


def test_output_stays_text(page, server):
    policy = open_console(page, server).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    markup = "</pre><img src=x onerror='document.title=1'><script>document.title=1</script><b>"
    assert run(page, f"print({markup!r}, end='')") == markup
    assert markup in run(page, f"raise ValueError({markup!r})")
    expect(page.locator("#cells :is(img, script, b)")).to_have_count(0)
    assert page.title() == "pyodide-mcp"


@pytest.mark.parametrize("flag", ["--sse", "--streamable"])
def test_it_asks_for_the_token_and_copies_a_config(page, serve, flag):
    server = serve(flag, "--port=0", "--token", TOKEN)
    open_console(page, server)
    expect(page.get_by_label("needs a token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    screenshot(page, "console-token")
    page.keyboard.type(f"{TOKEN}\n")
    assert run(page, "6 * 7") == "42"

    page.get_by_text("Connect a client").press("Enter")
    page.get_by_label("Config for").select_option("VS Code")
    page.get_by_role("button", name="Copy").press("Enter")
    expect(page.locator("#copied")).to_have_text("Copied.")
    kind, route = ("sse", "sse") if flag == "--sse" else ("http", "mcp")
    assert json.loads(page.evaluate("navigator.clipboard.readText()"))["servers"]["python"] == {
        "type": kind,
        "url": f"http://127.0.0.1:{server.port}/{route}",
        "headers": {"Authorization": "Bearer YOUR_TOKEN"},
    }
    assert TOKEN not in page.content() + page.evaluate(
        "JSON.stringify([document.cookie, localStorage, sessionStorage])"
    )
    screenshot(page, "console-config")


@pytest.mark.parametrize("flag", ["--sse", "--streamable"])
def test_a_restart_is_told_and_no_code_is_lost(page, serve, flag):
    server = serve(flag, "--port=0")
    port = server.port
    open_console(page, server)
    run(page, "x = 41")
    server.stop()
    assert "cannot be reached" in run(page, "x + 1")
    expect(page.get_by_label("Python")).to_have_value("x + 1")
    assert serve(flag, f"--port={port}").port == port
    eventually(lambda: "NameError" in run(page, ""))
    expect(page.get_by_role("log")).to_contain_text("The connection ended, and its variables with it.")


@pytest.mark.parametrize("token", ["", TOKEN])
def test_a_bare_event_source_on_another_origin(page, serve, token):
    server = serve("--sse", "--port=0", *(["--token", token] if token else []))
    with site() as other:
        other.pages["/bare"] = BARE_PAGE.encode()
        page.goto(f"http://127.0.0.1:{other.port}/bare?base=http://127.0.0.1:{server.port}&token={token}")
        expect(page.locator("pre")).to_have_text("42")
    screenshot(page, "event-source")
