"""Code written for a desktop or a notebook gives the same result here."""

import re
import tomllib
from pathlib import Path

import pytest
from harness import Server, command

CASES = tomllib.loads(Path(__file__).with_name("python-cases.toml").read_text(encoding="utf-8"))["case"]
each_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
RARE_IMPORT = re.compile(r"\b(docx|plotly|reportlab|scipy|sklearn)\b")


@pytest.fixture(scope="module")
def server_without_forks(tmp_path_factory, full):
    """A session that begins by importing the data stack is restored from an image that has made those imports."""
    assert command("fetch", "numpy", "pandas", *["matplotlib"] * full).returncode == 0
    with Server("--no-fork", "--streamable", "--port", "0", cwd=tmp_path_factory.mktemp("no-fork")) as server:
        yield server


def run(client, case, code):
    # With an empty cache, a package's modules are compiled as they are imported.
    return client.run(code, **{"timeout_ms": 200_000} if case.get("packages") else {})


@each_case
def test_case(client, case, full):
    if not full and RARE_IMPORT.search(case["calls"][0]):
        # The server imports a session's first imports again, for a template. No later case would use these.
        client.ok("pass")
    check(case, [run(client, case, code) for code in case["calls"]][-1])


@each_case
@pytest.mark.subset(keep=lambda case: case.get("no_fork"))
def test_case_without_forks_and_with_a_restore_between_calls(server_without_forks, case):
    client = server_without_forks.connect("streamable").initialize()
    *first, last = case["calls"]
    for code in first:
        run(client, case, code)
        assert "This call was undone" in client.run("__import__('os').abort()")
    check(case, run(client, case, last))
    client.close()


def check(case, reply):
    assert reply.is_error == case.get("error", False), reply
    for text in case.get("expect", []):
        assert text in reply, reply
    for text in case.get("absent", []):
        assert text not in reply, reply
    assert len(reply.images) == case.get("images", 0), reply
