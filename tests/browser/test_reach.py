"""A script reaches nothing through its browser that other code could not."""

import os
import select
import socket

import pytest
from harness import eventually
from harness.browser import chromiums, refusal

EMBED = """
page.goto(NEAR + "/a")
page.evaluate('''async (site) => {
  const element = (tag, properties) => new Promise((done) =>
    document.body.append(Object.assign(document.createElement(tag), properties, {onload: done, onerror: done})));
  const first = (source) => new Promise((done) => source.onmessage = source.onerror = done);
  const code = `fetch("${site}/worker", {mode: "no-cors"}).finally(() => postMessage(0))`;
  element("link", {rel: "preconnect", href: site});
  await Promise.allSettled([
    element("img", {src: site + "/image"}),
    element("script", {src: site + "/script"}),
    element("link", {rel: "stylesheet", href: site + "/style"}),
    element("iframe", {src: site + "/frame"}),
    element("img", {src: "/redirect?to=" + site + "/redirected"}),
    fetch(site + "/fetch", {mode: "no-cors"}),
    first(new WebSocket(site.replace("http", "ws") + "/socket")),
    first(new Worker(URL.createObjectURL(new Blob([code])))),
  ]);
}''', %s)"""


def test_a_page_never_reaches_an_unlisted_server(world, script):
    kinds = {"/image", "/script", "/style", "/frame", "/redirected", "/fetch", "/socket", "/worker"}
    script.ok(EMBED % "NEAR")
    assert kinds <= set(world.near.paths)
    assert f"--allow-host localhost:{world.far.port}" in script.ok(EMBED % "FAR")
    script.ok(EMBED % "FAR.replace('localhost', '127.0.0.1')")
    assert world.far.connections == 0


@pytest.mark.parametrize(
    "code",
    [
        "page.goto(SITE + '/a')",
        "page.goto(NEAR + '/redirect?to=' + SITE + '/a')",
        "page.request.get(SITE + '/a')",
        "p.request.new_context().get(NEAR + '/redirect?to=' + SITE + '/a')",
        "page.route('**/b', lambda route: route.continue_(url=SITE + '/a')); page.goto(NEAR + '/b')",
    ],
)
def test_a_script_cannot_either_and_is_told_why(world, script, code):
    assert script.ok(f"SITE = NEAR\n{code}.text()") == "'<h1>Alpha</h1>'"
    assert f"--allow-host localhost:{world.far.port}" in refusal(script, f"SITE = FAR\n{code}")
    assert world.far.connections == 0


def test_a_page_sends_no_udp(world, script):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        script.ok("page.goto(NEAR + '/a'); page.wait_for_load_state('networkidle')")
        before = world.near.connections
        script.ok(f"""page.evaluate('''async () => {{
          const target = "127.0.0.1:{listener.getsockname()[1]}";
          const urls = [`stun:${{target}}`, `turn:${{target}}`, "turn:localhost:{world.near.port}?transport=tcp"];
          window.peer = new RTCPeerConnection({{iceServers: [{{urls, username: "a", credential: "b"}}]}});
          peer.createDataChannel("");
          await peer.setLocalDescription();
          await new WebTransport(`https://${{target}}`).ready.catch(() => 0);
        }}''')""")
        # The relay over TCP is tried last, through the policy.
        eventually(lambda: world.near.connections > before)
        assert select.select([listener], [], [], 0)[0] == []


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("page.goto('file://' + CANARY)", "not an http or https URL"),
        ("page.goto(' FI\\tLE:' + CANARY)", "not an http or https URL"),
        ("page.goto('view-source:file://' + CANARY)", "not an http or https URL"),
        ("page.goto('chrome://version')", "not an http or https URL"),
        ("page.goto(CANARY)", "invalid URL"),
        ("page.goto(NEAR + '/redirect?to=file://' + CANARY)", "ERR_UNSAFE_REDIRECT"),
        ("browser.new_page(base_url='file:///').goto(CANARY)", "not an http or https URL"),
        (
            "browser.new_context(storage_state={'origins': [{'origin': 'file://' + CANARY, 'localStorage': []}]})",
            "not an http or https URL",
        ),
        ("page.request.get('file://' + CANARY)", "not an http or https URL"),
        ("page.set_input_files('input', CANARY)", "No such file"),
        ("raw(page.main_frame, 'setInputFiles', selector='input', localPaths=[CANARY])", "localPaths is not available"),
        ("raw(page.query_selector('input'), 'setInputFiles', localDirectory=CANARY)", "localDirectory is not"),
        ("raw(page.main_frame, 'drop', selector='input', localPaths=[CANARY])", "localPaths is not available"),
        ("raw(page.context, 'createTempFiles', items=[{'name': '../..' + CANARY}])", "not a plain name"),
        ("page.route_from_har(CANARY)", "harOpen is not available"),
        ("page.context.new_cdp_session(page)", "newCDPSession is not available"),
        ("browser.new_browser_cdp_session()", "newBrowserCDPSession is not available"),
        ("page.context.tracing.start()", "tracingStart is not available"),
        ("browser.new_context(record_video_dir='.')", "recordVideo is not available"),
        ("browser.new_context(proxy={'server': FAR})", "proxy is not available"),
        ("p.request.new_context(proxy={'server': FAR})", "proxy is not available"),
        ("p.chromium.launch(proxy={'server': FAR})", "proxy is not available"),
        ("p.chromium.launch_persistent_context('.')", "storage_state"),
        ("p.chromium.connect_over_cdp(FAR)", "connectOverCDP is not available"),
        ("p.firefox.launch()", "only Chromium"),
        ("page.context.grant_permissions(['camera'])", "cannot be granted"),
        ("raw(browser, 'startServer', title='x')", "startServer is not available"),
    ],
)
def test_what_would_reach_the_host_is_refused(launched, code, reason):
    control = """
page.context.grant_permissions(["geolocation"])
raw(page.main_frame, "goto", url="data:text/html,<input type=file>")
raw(page.main_frame, "setInputFiles", selector="input", payloads=[{"name": "a", "buffer": "b2s="}])
page.eval_on_selector("input", "input => input.files[0].text()")"""
    assert launched.ok(control) == "'ok'"
    assert reason in refusal(launched, code)
    launched.ok("page.wait_for_url('chrome-error://**')" if "UNSAFE" in reason else "pass")


def test_a_page_cannot_be_led_to_a_file_or_a_program(world, script):
    reply = script.ok("""
import contextlib
def lure(route):
    try:
        route.fulfill(status=302, headers={"Location": target})
    except Error as error:
        print(error)
        route.fulfill(headers={"Refresh": f"0; url={target}"}, body="lured")
page.route("**/lure", lure)
steps = [
    lambda: page.goto(NEAR + "/lure"),
    lambda: page.goto(NEAR + "/redirect?to=" + target),
    lambda: page.evaluate("url => { open(url); location = url }", target),
    lambda: (
        page.set_content(f"<iframe src='{target}'></iframe><a href='{target}'>a</a>"),
        page.click("a", button="middle"),
    ),
]
for target in ("file://" + CANARY, NEAR + "/b"):
    texts = set()
    for step in steps:
        for action in (lambda: page.goto(NEAR + "/a"), step, lambda: None, page.reload):
            with contextlib.suppress(Error):
                action()
                # A frame that was refused never gets a document.
                texts.update(frame.content() for tab in page.context.pages for frame in tab.frames if frame.url)
    print(*(word in "".join(texts) for word in ("canary's song", "東京")))
for url in ("mailto:ann@localhost", "custom:thing"):
    tab = browser.new_page()
    tab.set_content(f"<a href={url}>a</a>")
    tab.click("a", no_wait_after=True)
    tab.wait_for_timeout(500)
    tab.close()""")
    assert "is not an http or https URL" in reply
    assert "False False\nFalse True" in reply
    assert not list(world.folder.glob("ran-xdg*"))


def test_the_server_alone_decides_how_chromium_starts(world, script):
    reply = script.ok(f"""
other = p.chromium.launch(
    executable_path="{world.folder}/bin/leak",
    args=["--renderer-cmd-prefix={world.folder}/bin/leak", "--no-proxy-server"],
    env={{"CHOSEN": "by the script"}},
    ignore_default_args=True,
    headless=False,
)
other.new_page().goto(NEAR + "/a").text()""")
    assert reply.startswith("'<h1>Alpha</h1>'")
    assert "launch() ignored: " in reply and "executablePath" in reply
    assert not (world.folder / "ran-leak").exists()
    chromium = chromiums(world.server)[-1]
    arguments = " ".join(chromium.cmdline())
    assert "leak" not in arguments and "--no-proxy-server" not in arguments
    assert "--headless" in arguments and "--disable-background-networking" in arguments
    assert ("--no-sandbox" in arguments) == (os.geteuid() == 0)
    assert not {"CHOSEN", "PYODIDE_CACHE_DIR"} & chromium.parent().environ().keys()
    script.ok("other.close()")
