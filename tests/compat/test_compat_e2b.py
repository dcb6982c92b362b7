"""The contract of E2B's server."""

import json
import subprocess

import pytest
from harness.contracts import PIXEL, signatures, started

RICH = f"""
class Table:
    def __repr__(self): return 'table'
    def _repr_html_(self): return '<table/>'
class Picture:
    def _repr_png_(self): return {PIXEL!r}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--tools", "e2b", "--stdio", "--streamable", "--port", 0, "--max-output", 1000, "--max-sessions", 2]
    with started(tmp_path_factory.mktemp("e2b"), *flags) as server:
        yield server


@pytest.fixture
def run(server):
    def run(code, **more):
        reply = server.stdio.call("run_code", code=code, **more)
        assert not reply.is_error, reply
        return json.loads(reply)

    return run


def test_the_tool(server):
    assert signatures(server.stdio) == {"run_code": {"code": "string"}}


def test_the_result(run):
    logs = {"stdout": ["a\nb\n"], "stderr": ["c\n"]}
    code = "import sys; print('a\\nb'); print('c', file=sys.stderr); open('f', 'w').write('x'); 'é'"
    assert run(code) == {**logs, "results": [{"text": "'é'"}], "logs": logs}


def test_results_keep_their_order(run):
    execution = run(RICH + "display(1, Picture(), Table()); display(Picture()); Table()")
    table, picture = {"text": "table", "html": "<table/>"}, {"png": PIXEL}
    assert (execution["results"], execution["stdout"]) == ([{"text": "1"}, picture, table, picture, table], [])


def test_an_exception(run):
    execution = run("print('so far')\nint('x')")
    assert execution["stdout"] == ["so far\n"]
    assert execution["error"].pop("traceback").startswith("Traceback")
    assert execution["error"] == {"name": "ValueError", "value": "invalid literal for int() with base 10: 'x'"}
    assert run("raise SystemExit(3)")["error"] == {"name": "SystemExit", "value": "3", "traceback": ""}


def test_each_call_is_fresh_and_leaves_no_session(run):
    for _ in range(4):
        code = "import os, sys; seen = hasattr(sys, 'x'), os.path.exists('f'); sys.x = open('f', 'w'); seen"
        assert run(code)["results"] == [{"text": "(False, False)"}]


def test_the_json_survives_cuts_and_notes(run):
    execution = run(RICH + "print('a' * 9000); Table._repr_html_ = lambda _: 'h' * 9000; Table()", extra=1)
    assert "8001 characters cut" in execution["stdout"][0]
    assert execution["results"] == [{"text": "table"}]
    assert ["HTML" in execution["notes"][0], "extra" in execution["notes"][1]] == [True, True]
    assert len(run("for n in range(99): display(n)")["results"]) == 50


def test_a_time_out(serve):
    client = serve("--tools", "e2b", "--timeout", 300).stdio.initialize()
    assert json.loads(client.call("run_code", code="while True: pass"))["error"]["name"] == "TimeoutError"


def test_curl_with_a_header_that_no_token_asks_for(server):
    call = {"name": "run_code", "arguments": {"code": "print(1)"}}
    body = json.dumps({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call})
    headers = ["-H", "Authorization: Bearer KEY", "-H", "Content-Type: application/json"]
    curl = ["curl", "-s", "--noproxy", "*", *headers, f"http://localhost:{server.port}/mcp", "-d", body]
    answer = json.loads(subprocess.check_output(curl))
    assert json.loads(answer["result"]["content"][0]["text"])["stdout"] == ["1\n"]
