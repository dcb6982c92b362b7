"""The official SDKs keep state across calls on every transport."""

import json
import subprocess
import sys

import pytest
from harness import BINARY, ROOT, TOOLS, environment

PYTHON, TYPESCRIPT = ROOT / "tests/clients/python_sdk.py", ROOT / "tests/clients/typescript_sdk.js"
CLIENTS = {
    "python-1": ([TOOLS / "python-sdk-1/bin/python", PYTHON], "legacy"),
    "python-2-legacy": ([sys.executable, PYTHON], "legacy"),
    "python-2": ([sys.executable, PYTHON], "newest"),
    "typescript-1": (["node", TYPESCRIPT], "legacy"),
    "typescript-2": (["node", TYPESCRIPT], "newest"),
}


@pytest.mark.parametrize("name", CLIENTS)
def test_state_lasts_across_calls(server, transport, name, tmp_path):
    program, era = CLIENTS[name]
    base = f"http://localhost:{server.port}"
    target = {"stdio": BINARY, "sse": f"{base}/sse", "streamable": f"{base}/mcp"}[transport]
    done = subprocess.run([*program, transport, target, era], env=environment(), cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    seen = json.loads(done.stdout)
    assert seen["sum"] == "42"
    assert "run_python" in seen["tools"]
    assert seen["handle"] == (era == "newest" and transport == "streamable")
    if transport != "sse":
        assert (seen["revision"] == "2026-07-28") == (era == "newest")
