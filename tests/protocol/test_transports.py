"""The protocol on stdio, SSE and streamable HTTP, with good input and bad."""

import json
import socket
import subprocess

import pytest
from harness import Stateless, command, request

REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
LIMIT = 16 << 20


def call(number, code):
    params = {"name": "run_python", "arguments": {"code": code}}
    return {"jsonrpc": "2.0", "method": "tools/call", "params": params, "id": number}


@pytest.mark.parametrize("revision", REVISIONS)
def test_each_revision_with_a_handshake(serve, server, transport, revision):
    client = (serve() if transport == "stdio" else server).connect(transport).initialize(revision)
    assert client.greeting["result"]["protocolVersion"] == revision
    assert client.greeting["result"]["serverInfo"]["name"] == "pyodide-mcp"
    assert client.ok("6 * 7") == "42"


def test_plain_curl_gets_plain_json(server):
    url = f"http://localhost:{server.port}/mcp"
    done = subprocess.run(["curl", "-s", url, "-d", json.dumps(call(2, "print(1)"))], capture_output=True, check=True)
    assert json.loads(done.stdout)["result"]["content"][0]["text"].startswith("1\n")


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        (b"{not json", -32700, "not valid JSON"),
        (b'{"jsonrpc": "2.0", "method": "\xff"}', -32700, "not valid JSON"),
        (b"[" * 10_000, -32700, "not valid JSON"),
        (b"42", -32600, "JSON object"),
        (b"[]", -32600, "batch"),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}', -32600, "id must be"),
    ],
    ids=range(6),
)
def test_a_malformed_message_gets_an_error_and_nothing_is_lost(any_client, line, code, words):
    any_client.ok("x = 41")
    any_client.send_bytes(line)
    error = any_client.wait(None)["error"]
    assert error["code"] == code
    assert words in error["message"]
    assert any_client.ok("x + 1") == "42"


@pytest.mark.parametrize(
    ("method", "params", "code", "words"),
    [
        ("tools/call", {"name": "run_pyton"}, -32602, "run_python"),
        ("tools/call", {"arguments": {}}, -32602, "params.name"),
        ("tools/call", {"name": "run_python", "arguments": [1]}, -32602, "must be a JSON object"),
        ("no/such", {}, -32601, "no/such"),
    ],
)
def test_a_wrong_request_gets_an_error(any_client, method, params, code, words):
    error = any_client.rpc(method, params)["error"]
    assert error["code"] == code
    assert words in error["message"]


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("run_python", None, "`code` is required"),
        ("run_python", {"code": 5}, "`code` must be a string"),
        ("run_python", {"code": "x = 0", "timeout_ms": "soon"}, "`timeout_ms` must be a number"),
        ("run_python", {"code": "x = 0", "timeout_ms": -1}, "`timeout_ms` must be a number"),
        ("run_python", {"code": "x = 0", "background": "maybe"}, "`background` must be true or false"),
        ("run_python", {"code": "x = 0", "session": []}, "`session` must be a name"),
        ("run_python", {"code": "x = 0", "session": "a" * 999}, "at most 128"),
        ("manage_session", {}, "`action` is required"),
        ("manage_session", {"action": "delete"}, "one of list, variables, interrupt"),
    ],
)
def test_a_bad_argument_is_named(client, tool, arguments, words):
    client.ok("x = 41")
    reply = client.reply(client.start("tools/call", {"name": tool, "arguments": arguments}))
    assert reply.is_error
    assert words in reply
    assert client.ok("x + 1") == "42"


def test_loosely_typed_arguments_are_accepted(client):
    assert client.ok("1", timeout_ms="5000", background="false", session=None) == "1"
    assert client.ok("1", timeout_ms=None, background="", session="null") == "1"
    assert "Timed out after 50 ms" in client.run("while True: pass", timeout_ms="50")
    assert "no such argument: timeout" in client.ok("1", timeout=5)


def test_requests_are_limited_to_16_mib(any_client, transport):
    def padded(number, size):
        return json.dumps(call(number, "x = 41 #" + "." * (size - len(json.dumps(call(number, "x = 41 #")))))).encode()

    any_client.send_bytes(padded("fits", LIMIT))
    assert not any_client.reply("fits").is_error
    any_client.send_bytes(padded("over", LIMIT + 1))
    assert "16 MiB" in any_client.wait("over" if transport == "stdio" else None)["error"]["message"]
    assert any_client.ok("x + 1") == "42"


def test_a_batch_gets_a_batch(any_client):
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    any_client.send([call("a", "1 + 1"), notification, {"id": "b"}, call("c", "2 + 2")])
    replies = {reply["id"]: reply for reply in any_client.wait("batch")}
    assert [replies[name]["result"]["content"][0]["text"] for name in "ac"] == ["2", "4"]
    assert replies["b"]["error"]["code"] == -32600
    assert len(replies) == 3


def test_piped_input_is_answered_to_its_last_byte():
    done = command(
        input=f"\n{json.dumps(call(1, 'x = 41'))}\r\n{json.dumps(call(2, 'import time; time.sleep(6); x + 1'))}"
    )
    assert [json.loads(line)["result"]["content"][0]["text"] for line in done.stdout.splitlines()] == [
        "(no output)",
        "42",
    ]
    assert done.returncode == 0


def test_get_and_delete_need_a_known_session(server):
    client = server.connect("streamable").initialize()
    assert request(server.port, "GET", "/mcp").status == 405
    assert client.close().status == 200
    for method in ["GET", "DELETE", "POST"]:
        assert request(server.port, method, "/mcp", call(1, "1"), client.headers).status == 404
    assert request(server.port, "POST", "/messages?sessionId=none", call(1, "1")).status == 404


@pytest.mark.parametrize(
    ("flag", "served", "absent"), [("--sse", "/messages", "/mcp"), ("--streamable", "/mcp", "/messages")]
)
def test_only_the_chosen_transport_is_served(serve, flag, served, absent):
    server = serve(flag, "--port", "0")
    server.process.stdin.close()
    assert request(server.port, "POST", served, b"{").status == 400
    assert "no such route" in request(server.port, "POST", absent, b"{").json()["error"]["message"]


def test_the_port_comes_from_the_flag_then_mcp_port_then_port(serve):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = holder.getsockname()[1]
        for env in [{"MCP_PORT": taken, "PORT": 0}, {"MCP_PORT": "", "PORT": taken}]:
            done = command("--sse", env=env)
            assert done.returncode == 1
            assert f"port {taken} is already in use" in done.stderr
            assert "--port" in done.stderr
        assert Stateless(serve("--streamable", env={"MCP_PORT": 0, "PORT": taken}).port).tools()
        assert Stateless(serve("--streamable", "--port", "0", env={"MCP_PORT": taken}).port).tools()
    assert "PORT=tcp://x is no port" in command("--sse", env={"PORT": "tcp://x"}).stderr
    assert command(env={"PORT": "tcp://x"}).returncode == 0


def test_schemas_are_flat(client):
    for tool in client.tools().values():
        assert "outputSchema" not in tool
        for schema in tool["inputSchema"]["properties"].values():
            assert isinstance(schema["type"], str)
            assert set(schema) <= {"type", "description", "items", "enum"}
