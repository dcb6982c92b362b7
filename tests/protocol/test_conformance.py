"""The official conformance suite's scenarios that need no fixture tools."""

import json
import subprocess

import pytest
from harness import ROOT, TOOLS

SCENARIOS = """
    server-initialize ping tools-list resources-list dns-rebinding-protection server-session-lifecycle
    server-sse-multiple-streams http-header-validation sep-2164-resource-not-found server-stateless
"""
# These checks of server-stateless call tools that only the suite's own example server has.
NEED_FIXTURES = {
    "sep-2575-http-server-no-independent-requests-on-stream",
    "sep-2575-missing-capability-http-400",
    "sep-2575-server-no-log-without-loglevel",
    "sep-2575-server-rejects-undeclared-capability",
}


@pytest.mark.parametrize("scenario", SCENARIOS.split())
def test_scenario(server, scenario, tmp_path):
    suite = [TOOLS / "node/bin/node", ROOT / "node_modules/.bin/conformance", "server"]
    url = f"http://localhost:{server.port}/mcp"
    done = subprocess.run([*suite, "--url", url, "--scenario", scenario, "-o", tmp_path], capture_output=True)
    checks = [check for path in tmp_path.rglob("checks.json") for check in json.loads(path.read_text())]
    assert any(check["status"] == "SUCCESS" for check in checks), done
    failed = {check["id"]: check.get("errorMessage") for check in checks if check["status"] in ("FAILURE", "WARNING")}
    assert failed.keys() == (NEED_FIXTURES if scenario == "server-stateless" else set()), failed
