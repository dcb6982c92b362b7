"""Code reaches the network with its usual libraries, and only as far as allowed."""

import hashlib
import io
import os
import subprocess
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import Server, command, eventually
from harness.site import BINARY_BODY, free_port, make_certificates, site

SCRAPER = """
import requests
from bs4 import BeautifulSoup
page = lambda path: BeautifulSoup(requests.get(URL + path, timeout=30).text, "html.parser")
[page(link["href"]).h1.text for link in page("/").select("a")]"""
DIGEST = repr(hashlib.sha256(BINARY_BODY).hexdigest())
USES = {
    "scraper": (SCRAPER, "['Alpha', '東京']"),
    "requests binary": ("hashlib.sha256(requests.get(URL + '/binary').content).hexdigest()", DIGEST),
    "requests upload": ("requests.post(URL, data=b'x' * 3_000_000).json()['length']", "3000000"),
    "requests gzip": ("requests.get(URL + '/gzip').text", "'squeezed'"),
    "requests cookies": ("s = requests.Session(); s.get(URL + '/login'); s.get(URL + '/whoami').text", "'user=ann'"),
    "requests stream": ("next(requests.get(URL + '/stream', stream=True).iter_lines())", "b'first'"),
    "requests redirect": (
        "[requests.get(URL + '/redirect?to=/a', allow_redirects=f).status_code for f in (1, 0)]",
        "[200, 302]",
    ),
    "requests time-out": (
        "try: requests.get(URL + '/stall', timeout=(60, 0.2))\nexcept requests.ReadTimeout: r = 1\nr",
        "1",
    ),
    "threads": ("set(ThreadPoolExecutor(10).map(lambda _: requests.get(URL + '/meet').text, range(10)))", "{'met'}"),
    "httpx": (
        "httpx.get(URL + '/gzip', timeout=60).text, httpx.post(URL, json=[1]).json()['start']",
        "('squeezed', '[1]')",
    ),
    "httpx async": (
        "async with httpx.AsyncClient(timeout=60) as c:\n"
        "    met = await asyncio.gather(*(c.get(URL + '/meet') for _ in range(10)))\n"
        "    big = await c.get(URL + '/binary')\n"
        "assert {r.text for r in met} == {'met'}\nhashlib.sha256(big.content).hexdigest()",
        DIGEST,
    ),
    "httpx async time-out": (
        "try: await httpx.AsyncClient().get(URL + '/stall', timeout=httpx.Timeout(60, read=0.2))\n"
        "except httpx.ReadTimeout: r = 2\nr",
        "2",
    ),
    "certificate": (
        "import http.client; c = http.client.HTTPSConnection(SECURE); c.connect(); c.sock.getpeercert()",
        "{'subjectAltName': (('DNS', 'localhost'),)}",
    ),
    "urllib": ("urllib.request.urlopen(URL + '/redirect?to=/a').read()", "b'<h1>Alpha</h1>'"),
    "pyodide.http": (
        "from pyodide.http import pyfetch, open_url, pyxhr\nr = await pyfetch(URL, method='POST', body='hi')\n"
        "(await r.json())['start'], (await pyfetch(URL + '/no')).status, "
        "open_url(URL + '/a').read(4), pyxhr.get(URL).ok",
        "('hi', 404, '<h1>', True)",
    ),
    "pandas": ("import pandas; int(pandas.read_csv(URL + '/table.csv').v.sum())", "3"),
    "asyncio streams": (
        "r, w = await asyncio.open_connection('localhost', int(URL.split(':')[2]), ssl='s:' in URL or None)\n"
        "w.write(b'GET /a HTTP/1.0\\r\\n\\r\\n'); (await r.readuntil(b'</h1>'))[-14:]",
        "b'<h1>Alpha</h1>'",
    ),
}
ATTEMPTS = {
    "requests": ("requests.get(URL)", "requests.exceptions.ConnectionError"),
    "httpx": ("httpx.get(URL)", "httpx.ConnectError"),
    "httpx async": ("await httpx.AsyncClient().get(URL)", "httpx.ConnectError"),
    "urllib": ("urllib.request.urlopen(URL)", "urllib.error.URLError"),
    "socket": ("socket.socket().connect(('localhost', int(URL.split(':')[2])))", "ConnectionAbortedError"),
}
IMPORTS = """import asyncio, hashlib, httpx, requests, socket, urllib.request
from concurrent.futures import ThreadPoolExecutor"""


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """Two allowed sites, one with TLS from an authority that the host trusts, and one that is not allowed."""
    folder = tmp_path_factory.mktemp("web")
    authority, context = make_certificates(folder)
    # The system's own roots stay trusted, for the package index.
    system = Path(os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt"))
    (folder / "trusted.pem").write_text(authority.read_text() + system.read_text())
    with site() as plain, site(context) as secure, site() as unlisted:
        hosts = [f"localhost:{plain.port}", f"localhost:{secure.port}", f"127.0.0.1:{secure.port}"]
        flags = [word for host in hosts for word in ("--allow-host", host)]
        with Server(
            "--no-warm-up", *flags, "--timeout", "200000", env={"SSL_CERT_FILE": folder / "trusted.pem"}, cwd=folder
        ) as server:
            server.stdio.ok(f"{IMPORTS}\nSECURE = {hosts[1]!r}")
            yield SimpleNamespace(
                client=server.stdio, plain=plain, secure=secure, unlisted=unlisted, authority=authority
            )


def run(client, url, code, **arguments):
    return client.run(f"URL = {url!r}\n{code}", **arguments)


@pytest.mark.parametrize("kind", ["plain", "secure"])
@pytest.mark.parametrize("use", USES)
def test_unchanged_code_works(web, use, kind):
    code, expected = USES[use]
    assert run(web.client, getattr(web, kind).url, code) == expected


@pytest.mark.parametrize("library", ATTEMPTS)
def test_a_refusal_is_the_usual_error_and_names_the_flag(web, library):
    code, error = ATTEMPTS[library]
    assert not run(web.client, web.plain.url, code).is_error
    # Where a thread runs, a port of localhost could be that of the session's own server.
    reply = run(web.client, web.unlisted.url, f"{IMPORTS}\n{code}", session=library.replace(" ", "-"))
    assert error in reply
    assert f"--allow-host localhost:{web.unlisted.port}" in reply
    assert web.unlisted.connections == 0


@pytest.mark.parametrize(
    "get", ["requests.get(%s)", "urllib.request.urlopen(%s)", "httpx.get(%s, follow_redirects=True)"]
)
def test_a_redirect_never_reaches_an_unlisted_server(web, get):
    assert not run(web.client, web.plain.url, get % f"URL + '/redirect?to={web.secure.url}'").is_error
    assert "--allow-host" in run(web.client, web.plain.url, get % f"URL + '/redirect?to={web.unlisted.url}'")
    assert web.unlisted.connections == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [([], "--net"), (["--net"], "loopback, private"), (["--allow-host", "*"], "loopback, private")],
)
def test_loopback_is_closed_unless_named_exactly(web, serve, flags, words):
    client = serve(*flags, "--timeout", "200000").stdio
    assert words in run(client, web.unlisted.url, SCRAPER)
    for spelling in ["127.0.0.1", "0x7f.1", "::ffff:127.0.0.1", "LOCALHOST."]:
        order = {"connect": {"host": spelling, "port": web.unlisted.port}}
        raw = f"from _sandbox import broker; broker.request({order})"
        assert words in client.run(raw)
    assert web.unlisted.connections == 0
    assert ("Network: none" in client.tools()["run_python"]["description"]) == (not flags)


def test_the_servers_own_port_is_always_closed(web, serve):
    server = serve("--stdio", "--streamable", "--port", "0", "--allow-host", "localhost")
    connect = "import socket; socket.create_connection(('localhost', %d))"
    server.stdio.ok(connect % web.plain.port)
    assert "own port" in server.stdio.run(connect % server.port)


def test_certificates_are_checked(web, serve):
    assert "CERTIFICATE_VERIFY_FAILED" in run(web.client, f"https://127.0.0.1:{web.secure.port}", "requests.get(URL)")
    client = serve("--allow-host", "localhost", "--timeout", "200000").stdio
    assert "requests.exceptions.SSLError" in run(client, web.secure.url, "import requests; requests.get(URL)")
    client.call("write_file", path="ca.pem", content=web.authority.read_text())
    assert client.ok("requests.get(URL, verify='ca.pem').ok") == "True"
    assert client.ok("requests.get(URL, verify=False).ok").endswith("True")


def test_response_size_and_open_connections_are_bounded(web, serve):
    client = serve("--allow-host", "localhost", "--max-download", "1").stdio
    assert not run(client, web.plain.url, "from urllib.request import urlopen; urlopen(URL).read()").is_error
    assert "--max-download" in client.run("urlopen(URL + '/binary').read()")
    hoard = (
        f"import socket; held = []\nwhile True: held.append(socket.create_connection(('localhost', {web.plain.port})))"
    )
    assert "128 connections" in client.run(hoard, session="hoarder")
    assert (
        client.ok(
            f"n = len(held); held.pop().close(); socket.create_connection(('localhost', {web.plain.port})); n",
            session="hoarder",
        )
        == "128"
    )


def test_udp_is_explained(web):
    assert "TCP sockets only" in web.client.run("socket.socket(type=socket.SOCK_DGRAM)")


def test_proxy_variables_are_honoured_within_the_policy(web, serve):
    with site() as proxy:
        proxy.upstream = web.plain.port
        env = {"HTTPS_PROXY": f"http://ann:secret@127.0.0.1:{proxy.port}"}
        # No host can have this name, so only the proxy can serve it.
        client = serve("--allow-host", "site.invalid", env=env).stdio
        fetch = "from urllib.request import urlopen; urlopen(URL + '/a').read()"
        assert run(client, "http://site.invalid", fetch) == "b'<h1>Alpha</h1>'"
        assert "--allow-host" in run(client, web.unlisted.url, fetch)
        assert proxy.tunnels == [("site.invalid:80", "Basic YW5uOnNlY3JldA==")]
        assert "secret" not in client.ok("import os; os.environ")


def test_after_a_rollback_or_fork_old_connections_fail_and_new_ones_work(web):
    client = web.client
    run(
        client,
        web.secure.url,
        f"s = requests.Session(); s.get(URL); raw = socket.create_connection(('localhost', {web.plain.port}))",
    )
    client.manage("fork", name="copy")
    assert "restored or forked" in client.run("raw.send(b'x')", session="copy")
    assert client.ok("raw.send(b'x'), s.get(URL).ok") == "(1, True)"
    assert "undone" in client.run("import os; os.abort()")
    assert "ConnectionResetError" in client.run("raw.send(b'x')")
    assert client.ok("s.get(URL).ok") == client.ok("s.get(URL).ok", session="copy") == "True"


def test_a_pure_python_driver_queries_redis(serve, tmp_path):
    port = free_port()
    arguments = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE) as redis:
        try:
            eventually(lambda: b"Ready to accept" in redis.stdout.readline())
            client = serve("--allow-host", f"127.0.0.1:{port}", "--timeout", "200000").stdio
            code = f"import redis; r = redis.Redis('127.0.0.1', {port}); r.set('k', 41); r.incr('k')"
            assert client.ok(code) == "42"
            assert (
                client.ok(f"import redis.asyncio; await redis.asyncio.Redis(host='127.0.0.1', port={port}).get('k')")
                == "b'42'"
            )
        finally:
            redis.kill()


def test_a_requirement_that_is_a_url_obeys_the_policy(web):
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("by_url.py", "answer = 42")
        archive.writestr("by_url-1.0.dist-info/METADATA", "Name: by-url\nVersion: 1.0\n")
    path = "/by_url-1.0-py3-none-any.whl"
    web.plain.pages[path] = web.unlisted.pages[path] = wheel.getvalue()
    assert "--allow-host" in web.client.run("pass", packages=[f"by-url @ {web.unlisted.url}{path}"], session="a")
    assert web.unlisted.connections == 0
    assert web.client.ok("import by_url; by_url.answer", packages=[web.plain.url + path], session="a") == "42"
    assert web.client.run("import by_url", session="b").is_error


def test_a_malformed_pattern_stops_the_start():
    assert "*.example.com" in command("--allow-host", "https://example.com/").stderr
