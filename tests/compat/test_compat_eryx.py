"""The contract of `eryx serve`."""

import json
import shlex

import pytest
from harness import ROOT, TOOLS, command, eventually
from harness.contracts import signatures, started
from harness.site import site

INNER = {"command": str(TOOLS / "python-sdk-1/bin/python"), "args": [str(ROOT / "tests/clients/inner_server.py")]}


@pytest.fixture(scope="module")
def web():
    with site() as web, site() as web.other:
        yield web


@pytest.fixture(scope="module")
def server(tmp_path_factory, web):
    folder = tmp_path_factory.mktemp("eryx")
    for name in ("in", "out"):
        (folder / name).mkdir()
    (folder / "in/given").write_text("given")
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"inner": INNER}}))
    line = "serve --timeout 200000 --max-memory 134217728 --mcp --mcp-config mcp.json -v in:/in:ro --volume out:/out"
    line += f" --net --allow-host localhost:{web.port} --allow-host l*c*t:{web.other.port}"
    line += " --tools eryx --mcp-timeout 200000"
    with started(folder, *line.split()) as server:
        yield server


@pytest.fixture
def client(server):
    return server.stdio


def test_the_tool(client):
    assert signatures(client) == {"run_python": {"code": "string", "timeout_ms?": "integer"}}


def test_state_and_output(client):
    assert client.ok("import sys; x = 1") == "(no output)"
    assert client.ok("print(x); print(2, file=sys.stderr)") == "1\n[stderr]\n2\n"


def test_errors_are_plain_text(client):
    assert client.ok("print('so far'); 1 / 0").startswith("so far\nTraceback")
    assert "Timed out after 100 ms" in client.ok("while True: pass", timeout_ms=100)
    assert "MemoryError" in client.ok("bytearray(200 << 20)")


def test_inner_tools(client):
    assert client.ok("print(await mcp['inner'].add(a=40, b=2))") == "{'result': 42}\n"
    assert client.ok("print(await mcp['inner']['echo-text'](text='hi'))") == "{'text': 'hi'}\n"
    assert "RuntimeError" in client.ok("await mcp['inner'].fail(how='raise')")
    description = client.tools()["run_python"]["description"]
    assert 'Available tools inside the sandbox (call with `await`):\n- mcp["inner"].add(a, b): Adds' in description


def test_volumes(server, client):
    client.ok("import shutil; shutil.copy('/in/given', '/out/copy')")
    assert (server.folder / "out/copy").read_text() == "given"
    assert "Read-only" in client.ok("open('/in/new', 'w')")


def test_hosts(client, web):
    client.ok("import socket")
    assert "not an allowed host" in client.ok(f"socket.create_connection(('127.0.0.1', {web.other.port}))")
    assert "Alpha" in client.ok(f"import urllib.request as u; u.urlopen('{web.url}/a').read()")
    # A wildcard matches the name, and never opens a private address.
    assert "loopback, private" in client.ok(f"socket.create_connection(('localhost', {web.other.port}))")


@pytest.mark.parametrize(
    "line",
    [
        "serve",
        "serve --timeout=60000 --timeout 1000 --net --net",
        "serve --allow-host '*.example.com' --allow-host 'api.*.com' --allow-host '*'",
        "serve --timeout 5000 --volume .:/work:rw -v.:/again:ro",
        "serve --mcp --max-memory 4294967296",
    ],
)
def test_command_lines(line, tmp_path):
    listing = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}) + "\n"
    done = command(*shlex.split(line), "--tools", "eryx", input=listing, cwd=tmp_path, env={"HOME": tmp_path / "home"})
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["result"] == {}


def test_too_little_memory_is_raised_to_the_least(serve):
    server = serve("serve", "--max-memory", 1 << 24, "--tools", "eryx")
    assert server.stdio.initialize().ok("print(1)") == "1\n"
    assert eventually(lambda: "at least 48MiB" in server.log)
