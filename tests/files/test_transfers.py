"""Files go in and out over HTTP, and a reply says how the user gets each that the code wrote."""

import hashlib
import os
import socket
import time
from urllib.parse import quote

import pytest
from harness import eventually, request

HTTP = ["--sse", "--streamable", "--port=0"]
ANN = {"Authorization": "Bearer ann"}
WRITE = "open('/mnt/data/a.html', 'w').write('<script>'); open('b', 'w').write('own');"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/kept").write_text("earlier")
    return tmp_path / "data"


def is_untouched(data):
    return os.listdir(data) == ["kept"] and (data / "kept").read_text() == "earlier"


def cause(response):
    return response.status, response.json()["error"]["message"]


def begin_upload(server, path, length, start=b"", more=""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(
        f"PUT {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{more}\r\n".encode() + start
    )
    return connection


@pytest.mark.parametrize(
    ("path", "megabytes"),
    [
        ("/mnt/data/new/r%C3%A9sum%C3%A9 +1's.bin", 100),
        ("/home/pyodide/a.bin", 100),
        # These take the same way into the session as the one above, so they are large only with --full.
        ("/tmp/new/a", 3),
        ("/new/a.bin", 3),
    ],
)
def test_a_large_file_goes_in_and_out_in_constant_memory(serve, no_images, full, path, megabytes):
    server = serve(*HTTP, "--token=ann", *no_images)
    client = server.connect("stateless", token="ann", query="?workspace=w")
    client.ok("import hashlib")
    before, content, route = (
        server.reset_peak_memory(),
        os.urandom(1 << 20) * (100 if full else megabytes),
        f"/files{quote(path, safe='/%')}?workspace=w",
    )
    assert request(server.port, "PUT", route, content, ANN).json()["bytes"] == len(content)
    seen = path.replace("%C3%A9", "é").removeprefix("/" * path.startswith("/new"))
    assert (
        client.ok(f"print(hashlib.sha1(open({seen!r}, 'rb').read()).hexdigest())")
        == hashlib.sha1(content).hexdigest() + "\n"
    )
    assert request(server.port, "GET", route, headers=ANN).body == content
    assert server.peak_memory() - before < 30_000_000
    assert request(server.port, "PUT", route, content).status == 401
    assert request(server.port, "GET", route).status == 401


def test_the_session_is_chosen_as_for_a_tool(serve):
    server = serve(*HTTP)
    client = server.connect("streamable").initialize()
    client.ok("import threading; threading.Timer(0.1, print, ['meanwhile']).start()")
    time.sleep(0.5)
    assert request(server.port, "PUT", "/files/a", b"mine", client.headers).status == 200
    handle = request(server.port, "PUT", "/files/a?session=new", b"").json()["session"]
    assert (client.ok("open('a').read()"), client.ok("open('a').read()", session=handle)) == ("meanwhile\n'mine'", "''")
    assert "?session=" in cause(request(server.port, "PUT", "/files/a", b"x"))[1]
    assert [
        request(server.port, "GET", f"/files/{path}").status
        for path in ("a?session=no", f"b?session={handle}", f"tmp?session={handle}")
    ] == [404, 404, 409]
    assert server.connect("stateless").manage("list") == "No sessions."


@pytest.mark.parametrize("query", ["", "?workspace=a%26b"])
@pytest.mark.parametrize("transport", ["sse", "streamable", "stateless"])
def test_a_link_opens_its_file_without_a_token_and_as_an_attachment(serve, transport, query):
    server = serve(*HTTP, "--token=ann")
    client = server.connect(transport, token="ann", query=query)
    reply = (client if transport == "stateless" else client.initialize()).ok(WRITE)
    assert "Files written: /mnt/data/a.html (8 bytes), b (3 bytes). To download, for 24 hours" in reply
    assert f"\nhttp://127.0.0.1:{server.port}/files/mnt/data/a.html?" in reply
    page, own = (request(server.port, "GET", link, headers={"Sec-Fetch-Site": "cross-site"}) for link in reply.links)
    assert (page.body, own.body) == (b"<script>", b"own")
    assert page.headers["Content-Disposition"].startswith('attachment; filename="a.html"')
    assert (page.headers["Content-Type"], page.headers["X-Content-Type-Options"]) == (
        "application/octet-stream",
        "nosniff",
    )
    assert "sandbox" in page.headers["Content-Security-Policy"]


def test_a_link_does_nothing_else(serve, data):
    server = serve(*HTTP, "--token=ann", "--token=bob", "--public-url=https://example.com/python/mcp/")
    reply = server.connect("stateless", token="ann", query="?workspace=w").ok(WRITE)
    link, own = (link.removeprefix("/python") for link in reply.links)
    assert (
        "\nhttps://example.com/python/files/mnt/data/a.html?" in reply
        and request(server.port, "GET", link).status == 200
    )
    owner = link.split("owner=")[1][:32]
    altered = [
        link.replace("a.html", "kept"),
        link.replace("expires=", "expires=9"),
        link.replace(owner, hashlib.sha256(b"owner\nbob").hexdigest()[:32]),
        link.replace(owner, "local"),
        link[:-1],
        link.partition("&signature")[0],
        link + "&session=other",
        own.replace("workspace=w", "workspace=x"),
    ]
    for other in altered:
        status, message = cause(request(server.port, "GET", other))
        assert (status, "altered" in message) == (403, True), other
    assert (
        request(server.port, "PUT", link, b"x").status
        == request(server.port, "POST", "/mcp?" + link.split("?")[1]).status
        == 401
    )


def test_a_link_expires(serve):
    server = serve(*HTTP, "--link-lifetime=3")
    link = server.connect("stateless").ok(WRITE).links[0]
    assert request(server.port, "GET", link).status == 200
    eventually(lambda: request(server.port, "GET", link).status == 403)
    assert "has expired" in cause(request(server.port, "GET", link))[1]


def test_a_link_works_on_any_replica_that_has_its_token(serve, store):
    first, second, third = (
        serve(*HTTP, *store.flags, *tokens) for tokens in (["--token=ann"], ["--token=x", "--token=ann"], ["--token=x"])
    )
    links = first.connect("stateless", token="ann", query="?workspace=w").ok(WRITE).links
    assert [request(second.port, "GET", link).body for link in links] == [b"<script>", b"own"]
    assert request(third.port, "GET", links[0]).status == 403


def test_a_background_call_and_a_binary_file_give_links_too(serve):
    server = serve(*HTTP)
    client = server.connect("streamable").initialize()
    client.ok("import os; os.mkdir('tmp'); open('tmp/a', 'wb').write(b'\\0\\xff')", background=True)
    for reply in client.call("get_output", wait_ms=60_000), client.call("read_file", path="tmp/a"):
        assert [request(server.port, "GET", link).body for link in reply.links] == [b"\0\xff"] and "base64" not in reply
    client.close()
    assert "has ended" in cause(request(server.port, "GET", reply.links[0]))[1]


def test_on_stdio_the_note_gives_the_hosts_path(serve, data):
    client = serve().stdio
    assert client.ok(WRITE) == (
        f"[Files written: /mnt/data/a.html (8 bytes), b (3 bytes). On the user's machine: {data}/a.html. "
        "Only in this session (b): to give the user a file, write it to /mnt/data]\n"
        "[Step 1 created /mnt/data/a.html (8 bytes).]"
    )
    (data / "binary").write_bytes(b"\0")
    assert client.call("read_file", path="/mnt/data/binary").endswith(f"On the user's machine: {data}/binary")


@pytest.mark.parametrize("path", ["/mnt/data/new/a", "new/a"])
def test_write_file_appends(client, path):
    _, reply = [client.call("write_file", path=path, content=text, append=True) for text in ("a\r\n", "é")]
    assert reply.splitlines()[0] == f"Appended 2 bytes to {path}."
    assert client.call("read_file", path=path) == "a\r\né"


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/mnt/data/../data/kept", 400, "`..`"),
        ("/mnt/data/%2e%2e%2foutside/file", 400, "`..`"),
        ("/mnt/data/a%22b", 400, "quote"),
        ("/mnt/data/a%0d%0aSet-Cookie:%20x", 400, "line break"),
        ("/mnt/data/a%00", 400, "control"),
        ("/mnt/data/a%ff", 400, "UTF-8"),
        ("/mnt/data/" + "a" * 300, 400, "too long"),
        ("/mnt/data/", 400, "name"),
        ("/mnt/data", 409, "directory"),
        ("/mnt/data/kept/a", 409, ""),
        ("/mnt/other/link", 403, "outside"),
        ("/mnt/other/folder/file", 403, "outside"),
    ],
)
def test_a_bad_path_is_refused(serve, data, tmp_path, path, status, words):
    for name in "outside", "other":
        (tmp_path / name).mkdir()
    (tmp_path / "outside/file").write_text("private")
    (tmp_path / "other/link").symlink_to("../outside/file")
    (tmp_path / "other/folder").symlink_to(tmp_path / "outside")
    server = serve(*HTTP, "-vother:/mnt/other")
    for method in "PUT", "GET":
        seen, message = cause(request(server.port, method, f"/files{path}", b"new"))
        assert (seen, words in message) == (status, True), message
    assert is_untouched(data) and (tmp_path / "outside/file").read_text() == "private"


def test_a_name_that_cannot_be_sent_gets_no_link(client):
    reply = client.ok("open('a\\nb', 'w').close()")
    assert reply.links == [] and "rename it" in reply


def test_an_upload_that_fails_leaves_the_earlier_file(serve, data, tmp_path):
    server, route = serve(*HTTP, "--max-upload=1MB", "-vdata:/mnt/ro:ro"), "/files/mnt/data/kept"
    for body in bytes(30_000_000), iter([bytes(600_000)] * 50):
        assert cause(request(server.port, "PUT", route, body)) == (
            413,
            "cannot write /mnt/data/kept: it is over the limit of 1000000 bytes (--max-upload)",
        )
    with begin_upload(server, route, 10**9, more="Expect: 100-continue\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    with begin_upload(server, route, 1000, b"half") as connection:
        eventually(lambda: len(os.listdir(data)) == 2)
        assert request(server.port, "GET", route).body == b"earlier"
        connection.shutdown(socket.SHUT_WR)
        assert b"cut short" in connection.makefile("rb").read()
    assert "Read-only" in cause(request(server.port, "PUT", "/files/mnt/ro/kept", b"x"))[1]
    assert (
        "not a form"
        in cause(request(server.port, "PUT", route, b"x", {"Content-Type": "multipart/form-data; boundary=x"}))[1]
    )
    assert is_untouched(data)
    assert (request(server.port, "PUT", route, bytes(10**6)).status, (data / "kept").stat().st_size) == (200, 10**6)


def test_a_full_disk_or_session_leaves_the_earlier_file(serve, data):
    script = 'mount -t tmpfs -o size=5m disk data; exec "$0" "$@"'
    server = serve(
        *HTTP, "--max-memory=100MiB", launcher=["unshare", "--map-root-user", "--mount", "sh", "-ec", script]
    )
    server.connect("stateless", query="?workspace=w").ok("x = bytearray(50_000_000)")
    for route, words in [("/files/mnt/data/a", "No space left"), ("/files/a?workspace=w", "out of memory")]:
        request(server.port, "PUT", route, b"earlier")
        status, message = cause(request(server.port, "PUT", route, bytes(100 << 20)))
        assert (status, words in message, request(server.port, "GET", route).body) == (507, True, b"earlier")
    client = server.connect("stateless")
    assert "No space left" in client.call("write_file", path="/mnt/data/a", content="x" * 6_000_000, append=True)
    assert client.call("read_file", path="/mnt/data") == "a (7 bytes)\n"


def test_one_owners_transfers_are_bounded(serve, data):
    server = serve(*HTTP, "--token=ann", "--token=bob")
    stalled = [begin_upload(server, "/files/mnt/data/a", 9, more="Authorization: Bearer ann\r\n") for _ in range(32)]
    eventually(lambda: len(os.listdir(data)) == 33)
    statuses = [
        request(server.port, "GET", "/files/mnt/data/kept", headers={"Authorization": f"Bearer {name}"}).status
        for name in ("ann", "bob")
    ]
    assert statuses == [429, 200]
    for connection in stalled:
        connection.close()
    eventually(
        lambda: is_untouched(data) and request(server.port, "GET", "/files/mnt/data/kept", headers=ANN).status == 200
    )
