"""The MCP headers of streamable HTTP must agree with the body. Each refusal stands beside a request that passes."""

import base64
import http.client
import json

import pytest
from harness import Server

OLD, NEW = "2025-06-18", "2026-07-28"
VERSION, METHOD, NAME = "MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"
MISMATCH, INVALID_REQUEST, INVALID_PARAMS, NO_SUCH_METHOD = -32020, -32600, -32602, -32601


def meta(version=NEW):
    prefix = "io.modelcontextprotocol/"
    client = {"name": "test", "version": "1"}
    return {
        "_meta": {f"{prefix}protocolVersion": version, f"{prefix}clientInfo": client, f"{prefix}clientCapabilities": {}}
    }


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


INITIALIZE = request("initialize", protocolVersion=OLD, capabilities={}, clientInfo={"name": "test", "version": "1"})
LIST = request("tools/list", **meta())
CALL = request("tools/call", name="manage_session", arguments={"action": "list"}, **meta())
CALLING = [(VERSION, NEW), (METHOD, "tools/call")]
ENCODED = f"=?base64?{base64.b64encode(b'manage_session').decode()}?="

CASES = {
    "initialize": (INITIALIZE, [(VERSION, OLD)], 200, None),
    "initialize with another version": (INITIALIZE, [(VERSION, "2025-03-26")], 400, INVALID_REQUEST),
    "an old request": (request("tools/list"), [(VERSION, OLD)], 200, None),
    "an unknown version": (request("tools/list"), [(VERSION, "1999-01-01")], 400, INVALID_REQUEST),
    "two versions": (request("tools/list"), [(VERSION, OLD), (VERSION, OLD)], 400, MISMATCH),
    "an old request for no method": (request("no/such"), [(VERSION, OLD)], 200, NO_SUCH_METHOD),
    "a new request": (LIST, [(VERSION, NEW), (METHOD, "tools/list")], 200, None),
    "a new request for no method": (
        request("no/such", **meta()),
        [(VERSION, NEW), (METHOD, "no/such")],
        404,
        NO_SUCH_METHOD,
    ),
    "no version beside _meta": (LIST, [], 400, MISMATCH),
    "another version than _meta's": (LIST, [(VERSION, OLD)], 400, MISMATCH),
    "no _meta": (request("tools/list"), [(VERSION, NEW), (METHOD, "tools/list")], 400, INVALID_PARAMS),
    "no method": (LIST, [(VERSION, NEW)], 400, MISMATCH),
    "another method": (LIST, CALLING, 400, MISMATCH),
    "a name": (CALL, [*CALLING, (NAME, "manage_session")], 200, None),
    "a name in Base64": (CALL, [*CALLING, (NAME, ENCODED)], 200, None),
    "no name": (CALL, CALLING, 400, MISMATCH),
    "another name": (CALL, [*CALLING, (NAME, "run_python")], 400, MISMATCH),
    "two names": (CALL, [*CALLING, (NAME, "manage_session"), (NAME, "run_python")], 400, MISMATCH),
    "broken Base64": (CALL, [*CALLING, (NAME, "=?base64?*?=")], 400, MISMATCH),
    "a response": ({"jsonrpc": "2.0", "id": 1, "result": {}}, [], 400, INVALID_REQUEST),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server("--no-warm-up", "--streamable", "--port", "0", cwd=tmp_path_factory.mktemp("headers")) as server:
        yield server


@pytest.mark.parametrize(("message", "headers", "status", "code"), CASES.values(), ids=CASES)
def test_headers_and_body(server, message, headers, status, code):
    body = json.dumps(message).encode()
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.putrequest("POST", "/mcp")
    for name, value in [*headers, ("Content-Length", len(body))]:
        connection.putheader(name, value)
    connection.endheaders(body)
    response = connection.getresponse()
    assert response.status == status
    assert json.load(response).get("error", {}).get("code") == code
    connection.close()
