"""Code can be given variables, and can use an API key that it never sees."""

import base64
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import zstandard
from harness import Server, command
from harness.contracts import Console
from harness.site import make_certificates, site
from test_network import IMPORTS, USES

VALUE = "sk-live/4f9a+1c77"
SETUP = f"{IMPORTS}\nimport os; KEY = os.environ['KEY']; H = {{'X-Key': f'Bearer {{KEY}}'}}"
PLACEHOLDER = "secret-KEY-placeholder"


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """The key is for `plain` and `secure`, and for `impostor`, whose certificate the system does not trust."""
    folder, elsewhere = tmp_path_factory.mktemp("web"), tmp_path_factory.mktemp("elsewhere")
    (authority, context), (_, untrusted) = make_certificates(folder), make_certificates(elsewhere)
    system = Path(os.environ.get("SSL_CERT_FILE", "/etc/ssl/certs/ca-certificates.crt"))
    (folder / "trusted.pem").write_text(authority.read_text() + system.read_text())
    with site() as plain, site(context) as secure, site(context) as other, site(untrusted) as impostor:
        hosts = ",".join(f"localhost:{each.port}" for each in (plain, secure, impostor))
        flags = ["--allow-host=localhost", f"--secret=KEY={hosts}", "--timeout=200000"]
        env = {"SSL_CERT_FILE": folder / "trusted.pem", "KEY": VALUE + "\n"}
        with Server("--no-warm-up", *flags, env=env, cwd=folder) as server:
            server.stdio.ok(f"{SETUP}\nSECURE = 'localhost:{secure.port}'")
            yield SimpleNamespace(
                client=server.stdio, plain=plain, secure=secure, other=other, impostor=impostor, flags=flags, env=env
            )


def run(web, target, code):
    target.seen.clear()
    return web.client.run(f"URL = {target.url!r}\n{code}")


@pytest.mark.parametrize("kind", ["plain", "secure"])
@pytest.mark.parametrize(
    "code",
    [
        "requests.get(URL, headers=H).status_code",
        "httpx.get(URL, headers=H, timeout=60).status_code",
        "(await httpx.AsyncClient(timeout=60).get(URL, headers=H)).status_code",
        "urllib.request.urlopen(urllib.request.Request(URL, headers=H)).status",
    ],
)
def test_the_host_gets_the_value(web, kind, code):
    assert run(web, target := getattr(web, kind), code) == "200"
    assert [headers["X-Key"] for headers in target.seen] == [f"Bearer {VALUE}"]


@pytest.mark.parametrize("library", ["requests", "httpx"])
def test_basic_authentication(web, library):
    assert not run(
        web, web.secure, f"{library}.get(URL, auth=('ann', KEY)); {library}.get(URL, auth=(KEY, ''))"
    ).is_error
    sent = [base64.b64decode(headers["Authorization"].removeprefix("Basic ")).decode() for headers in web.secure.seen]
    assert sent == [f"ann:{VALUE}", f"{VALUE}:"]


@pytest.mark.parametrize("kind", ["plain", "secure"])
@pytest.mark.parametrize("use", USES)
def test_all_else_works_as_without_a_secret(web, use, kind):
    code, expected = USES[use]
    assert run(web, getattr(web, kind), code) == expected


@pytest.mark.parametrize("kind", ["plain", "secure"])
def test_a_body_that_ends_with_its_connection_and_an_upgrade(web, kind):
    assert run(
        web, target := getattr(web, kind), "s = requests.Session(); [s.get(URL + '/unannounced').text for _ in 'ab']"
    ) == str(["to the end"] * 2)
    code = """r, w = await asyncio.open_connection('localhost', int(URL.split(':')[2]), ssl='s:' in URL or None)
w.write(f'GET /upgrade HTTP/1.1\\r\\nHost: localhost\\r\\nConnection: upgrade\\r\\nUpgrade: echo\\r\\n'.encode())
w.write(f'X-Key: {KEY}\\r\\n\\r\\n'.encode())
head = await r.readuntil(b'\\r\\n\\r\\n'); w.write(KEY.encode() + b'\\n')
b'Connection: upgrade' in head, await r.readline()"""
    assert run(web, target, code) == str((True, PLACEHOLDER.upper().encode() + b"\n"))
    assert target.seen[0]["X-Key"] == VALUE


def test_what_is_not_http_passes_unchanged(web):
    code = (
        "c = socket.create_connection(('localhost', int(URL.split(':')[2]))); "
        "c.sendall(f'AUTH {KEY}\\r\\n'.encode()); c.makefile().read()"
    )
    assert "Bad HTTP/0.9 request type" in run(web, web.plain, code)


def test_no_other_host_gets_it(web):
    web.other.seen.clear()
    assert run(web, web.secure, f"requests.get(URL + '/redirect?to={web.other.url}', headers=H).status_code") == "200"
    assert [headers["X-Key"] for headers in web.secure.seen + web.other.seen] == [
        f"Bearer {VALUE}",
        f"Bearer {PLACEHOLDER}",
    ]


RAW = "import http.client; c = http.client.HTTPSConnection(SECURE); "


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("requests.get(URL, headers=H | {'Host': 'other.example'})", "names any host but localhost"),
        ("requests.get(URL, headers=H | {'Host': 'localhost:1'})", "names any host but localhost"),
        ("requests.get(URL, headers={'Host': f'{KEY}.other.example'})", "names any host but localhost"),
        (
            RAW + "c.request('GET', 'https://other.example/', headers=H | {'Host': SECURE}); c.getresponse()",
            "names any host",
        ),
        (
            RAW
            + (
                "c.putrequest('GET', '/'); c.putheader('Host', 'x'); c.putheader('K', KEY); c.endheaders(); "
                "c.getresponse()"
            ),
            "names any host",
        ),
        ("requests.request('TRACE', URL, headers=H)", "with TRACE"),
        ("requests.get(URL, params={'key': KEY})", "put it in a header"),
    ],
)
def test_a_request_that_could_give_it_away_is_refused(web, code, cause):
    reply = run(web, web.secure, code)
    assert reply.is_error and "Refused: the secret KEY is not sent" in reply and cause in reply
    assert web.secure.seen == []


def test_the_code_cannot_vouch_for_an_impostor(web):
    reply = run(web, web.impostor, "requests.get(URL, headers=H, verify=False)")
    assert reply.is_error and "against the system's certificates" in reply
    assert web.impostor.seen == []


def test_clear_text_goes_only_to_loopback(serve, web):
    with site() as proxy:
        proxy.upstream = web.plain.port
        client = serve(
            "--allow-host=api.invalid", "--secret=KEY=api.invalid", env={"KEY": VALUE, "HTTP_PROXY": proxy.url}
        ).stdio
        get = "import os, urllib.request as u; u.urlopen(u.Request('http://api.invalid', headers={'X-Key': %s})).status"
        web.plain.seen.clear()
        assert "not sent in clear text" in client.run(get % "os.environ['KEY']")
        assert (client.ok(get % "'none'"), [headers["X-Key"] for headers in web.plain.seen]) == ("200", ["none"])


def test_the_value_is_in_no_guest_log_or_save_and_a_new_one_takes_its_place(desktop, store, web):
    use = (
        f"import os, urllib.request as u; H = globals().get('H') or {{'K': os.environ['KEY']}}; "
        f"u.urlopen(u.Request({web.secure.url!r}, headers=H)).status"
    )
    server = desktop(*web.flags, "--terminal=host", env=web.env)
    assert server.stdio.ok(use) == "200" and "KEY for localhost:" in server.stdio.tools()["run_python"]["description"]
    assert Console(server.stdio)("echo $KEY").strip() == PLACEHOLDER
    for process in server.children("pyodide-mcp "):
        assert VALUE.encode() not in Path(f"/proc/{process.pid}/environ").read_bytes()
    server.end_input()
    saved = b"".join(zstandard.ZstdDecompressor().stream_reader(blob.read_bytes()).read() for blob in store.own_blobs())
    assert (PLACEHOLDER.encode() in saved, VALUE.encode() in saved, VALUE in server.log) == (True, False, False)

    assert desktop(*web.flags, env=web.env | {"KEY": "rotated"}).stdio.ok(use).startswith("200")
    assert web.secure.seen[-1]["K"] == "rotated"


def test_variables_follow_the_server_and_leave_the_codes_own(desktop):
    show = "import os; [os.environ.get(name) for name in 'ABCDE']"
    server = desktop(
        "--env=A=1=é", "--env=B", "--env=C=", "--env=D=4", "--terminal=sandboxed", env={"B": "2", "E": "5"}
    )
    assert (server.stdio.ok(show), Console(server.stdio)("echo $A $B $E").strip()) == (
        "['1=é', '2', '', '4', None]",
        "1=é 2",
    )
    server.stdio.ok("os.environ['D'] = 'own'")
    server.end_input()
    assert desktop("--env=A=new", "--env=D=4").stdio.ok(show).startswith("['new', None, None, 'own', None]")


def test_a_library_sees_a_variable_as_it_is_imported_whatever_the_cache_holds():
    assert command("fetch", "matplotlib").returncode == 0
    code = "import matplotlib; print(matplotlib.get_configdir() == '/tmp/own')"
    assert [
        command(*flags, "run", "--timeout=200000", "-c", code).stdout for flags in ([], ["--env=MPLCONFIGDIR=/tmp/own"])
    ] == ["False\n", "True\n"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--secret=KEY=api.invalid"], "allow them with --allow-host"),
        (["--net", "--secret=KEY=*"], "name its hosts"),
        (["--net", f"--secret=KEY={VALUE}"], "after = come its hosts"),
        (["--net", "--secret=KEY"], "NAME=HOST"),
        (["--net", "--secret=UNSET=api.invalid"], "no variable UNSET"),
        (["--net", "--secret=KEY=api.invalid", "--env=KEY"], "both"),
        (["--env=UNSET"], "no variable UNSET"),
        (["--env=a b=c"], "only letters"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, cause):
    done = command(*flags, env={"KEY": VALUE})
    assert (done.returncode, cause in done.stderr, VALUE in done.stderr) == (1, True, False)
