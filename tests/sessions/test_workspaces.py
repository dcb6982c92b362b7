"""A workspace takes the connection's place, on every transport and for every set of tools."""

import itertools
import uuid

import pytest
from harness import Reply, command, request

NEW = "This session is new"
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture
def name():
    return uuid.uuid4().hex


def in_conversation(client, conversation, code):
    params = {"name": "run_python", "arguments": {"code": code}, "_meta": {"openai/session": conversation}}
    return Reply(client.rpc("tools/call", params))


def test_every_way_to_name_one_reaches_the_same_sessions(server, name):
    server.connect("stateless", query=f"?workspace={name}").ok("x = 0")
    ways = [{"headers": {"X-Workspace": name}}, {"query": f"?workspace={name}"}]
    for count, (transport, way) in enumerate(itertools.product(["sse", "streamable", "stateless"], ways), 1):
        client = server.connect(transport, **way)
        if transport != "stateless":
            client.initialize()
        assert client.ok("x += 1; x") == str(count)
        assert client.ok("y = globals().get('y', 0) + 1; y", session="named") == str(count)
        assert [line.split(":")[0] for line in client.manage("list").splitlines()] == ["0", "named"]
        if transport != "stateless":
            client.close()
    assert in_conversation(server.connect("stateless"), name, "x") == in_conversation(server.stdio, name, "x") == "6"
    assert "NameError" in server.connect("stateless", query=f"?workspace=other-{name}").run("x")


def test_the_first_way_wins(serve, store):
    server = serve("--stdio", "--sse", "--streamable", "--port=0", "--workspace=flag", *store.flags)
    for name in ["header", "url", "meta", "flag"]:
        server.connect("stateless", query=f"?workspace={name}").ok(f"name = {name!r}")
    for transport in ["sse", "stateless"]:
        both = server.connect(transport, headers={"X-Workspace": "header"}, query="?workspace=url")
        assert in_conversation(both, "meta", "name") == "'header'"
        assert in_conversation(server.connect(transport, query="?workspace=url"), "meta", "name") == "'url'"
    assert in_conversation(server.stdio, "meta", "name") == "'meta'"
    assert server.stdio.ok("name") == "'flag'"

    stream = server.connect("sse", query="?workspace=url")
    stream.headers["X-Workspace"] = "header"
    assert stream.ok("name") == "'header'"


def test_a_name_is_any_text(server, name):
    server.connect("stateless", headers={"X-Workspace": f"../{name} é&".encode()}).ok("x = 41")
    assert server.connect("stateless", query=f"?a=b&workspace=..%2F{name}+%C3%A9%26").ok("x + 1") == "42"
    assert "New session" in server.connect("stateless", query="?workspace=").ok("1")


@pytest.mark.parametrize(
    ("query", "cause"), [("x" * 257, "at most 256 characters"), ("a%0Ab", "on one line"), ("%FF", "UTF-8")]
)
def test_a_bad_name_is_refused(server, query, cause):
    for method, path in [("POST", "/mcp"), ("GET", "/sse")]:
        refusal = request(server.port, method, f"{path}?workspace={query}", PING)
        assert (refusal.status, cause in refusal.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--workspace=a", "--streamable"], "X-Workspace"),
        (["--workspace= "], "give a name"),
        (["--workspace=a", "run", "-c", "1"], "no effect on `run`"),
        (["--max-state=1GB"], "--state"),
        (["--state=s", "--keep=-1"], "number of days"),
        (["--state=gs://bucket"], "s3://BUCKET/PREFIX"),
        (["--state=s3://"], "name the bucket"),
        (["--state=/dev/null"], "not a folder"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(flags, cause, tmp_path):
    done = command(*flags, cwd=tmp_path, env={"HOME": tmp_path})
    assert (done.returncode != 0, cause in done.stderr) == (True, True), done.stderr


def test_every_set_of_tools_works_in_it(server, name):
    def call(tool, **arguments):
        return server.connect("stateless", headers={"X-Workspace": name}).call(tool, **arguments)

    call("write_file", path="note", content="kept")
    assert call("read_file", path="note") == "kept"
    assert call("pyodide_execute", code="open('note').read()") == "kept"
    call("execute_python", code="x = 41")
    call("run_python", code="x + 1", background=True)
    assert call("get_output", wait_ms=60_000).startswith("42\n")
    call("reset_terminal")
    assert "NameError" in call("run_python", code="x")


def test_owners_do_not_share_one(serve):
    server = serve("--streamable", "--port=0", "--token=a", "--token=b")
    first, second = (server.connect("stateless", token=token, query="?workspace=w") for token in "ab")
    first.ok("x = 41")
    assert "NameError" in second.run("x")
    assert first.ok("x + 1") == "42"


def test_its_connections_id_outlasts_a_restart(serve, store):
    before = serve("--streamable", "--port=0", *store.flags)
    inside, outside = before.connect("streamable", query="?workspace=w"), before.connect("streamable")
    for client in inside, outside:
        client.initialize().ok("x = 41")
    before.stop()
    inside.port = outside.port = serve("--streamable", "--port=0", *store.flags).port
    assert inside.ok("x + 1") == "42"
    assert inside.close().status == 200
    assert request(outside.port, "POST", "/mcp", PING, outside.headers).status == 404


@pytest.mark.parametrize("transport", ["sse", "streamable"])
@pytest.mark.parametrize("known", ["Anthropic/ClaudeAI", "Anthropic", "openai-mcp"])
def test_a_client_known_to_reconnect_gets_handles_and_lasting_names(server, transport, known, name):
    def run(code, **arguments):
        client = server.connect(transport).initialize(name=known)
        try:
            return client.ok(code, **arguments)
        finally:
            client.close()

    handle = run("x = 41").handle
    run("x = 1", session=name)
    assert (run("x + 1", session=handle), run("x + 1", session=name)) == ("42", "2")


def test_only_a_first_call_that_raises_says_that_the_session_is_new(any_client, transport):
    advice = "--workspace NAME" if transport == "stdio" else "?workspace=NAME"
    first = any_client.run("x + 1")
    assert ("NameError" in first, NEW in first, advice in first) == (True, True, True)
    assert NEW not in any_client.run("x + 1")
    assert any_client.ok("1", session="fine") == "1"
    assert NEW not in any_client.run("x", session="fine")
    assert NEW in any_client.call("execute_python", code="x", session="other")
    for name in ["fine", "other"]:
        any_client.manage("close", session=name)


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_description_is_true_where_it_is_listed(serve, store, is_saved):
    server = serve("--streamable", "--port=0", *store.flags if is_saved else [])
    clients = {
        "last between calls on this connection": server.connect("streamable").initialize(),
        "that give the same `session`": server.connect("streamable").initialize(name="Anthropic"),
        "A call without one starts afresh": server.connect("stateless"),
        "files last between calls, and through restarts": server.connect("stateless", query="?workspace=w"),
    }
    for claim, client in clients.items():
        tool = client.tools()["run_python"]
        assert (claim in tool["description"], "restarts" in tool["description"]) == (
            True,
            is_saved or "restarts" in claim,
        )
        client.ok("x = 41")
        has_default = "default session" in tool["inputSchema"]["properties"]["session"]["description"]
        assert has_default == (client.run("x + 1") == "42")
