"""Runs every example in docs/migrating.md, and checks what `--tools` lists."""

import json
import re
import shlex
import subprocess

import pytest
from harness import BINARY, ROOT, TOOLS, command, environment
from harness.contracts import started
from harness.manual import PAGES, blocks

_, *SECTIONS = re.split(r"(?m)^## (.*)\n", GUIDE := PAGES["docs/migrating.md"])
SECTIONS = dict(zip(SECTIONS[::2], SECTIONS[1::2], strict=True))
NATIVE = ["run_python", "get_output", "manage_session", "read_file", "write_file", "edit_file"]


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    with started(
        tmp_path_factory.mktemp("all"), "--tools", "all", "--stdio", "--sse", "--streamable", "--port", 0
    ) as s:
        yield s


def test_no_example_is_left_out():
    assert len(SECTIONS) == 5
    assert re.findall(r"(?m)^```(\w+)", GUIDE).count("sh") == len(blocks(SECTIONS["E2B"], "sh")) == 2
    assert len(re.findall(r"(?m)^```", GUIDE)) == 2 * (3 * len(SECTIONS) + 2)


@pytest.mark.parametrize("name", SECTIONS)
def test_the_config_and_its_calls(name, tmp_path):
    before, after = (json.loads(block)["mcpServers"]["python"] for block in blocks(SECTIONS[name], "json"))
    assert before["command"] != after["command"] == BINARY.name
    flags = re.search(rf"\| \[{name}\]\S* \| `(.*)` \|", GUIDE)[1].split()
    assert after["args"] == (before["args"] if name == "Eryx" else []) + flags
    [dialogue] = blocks(SECTIONS[name], "text")
    calls = re.findall(r"(?m)^> (\S+) (.*)\n((?:[^>].*\n)+)", dialogue)
    assert len(calls) == dialogue.count("\n> ") + 1
    with started(tmp_path, *after["args"], HOME=tmp_path, **after.get("env", {})) as server:
        for tool, arguments, expected in calls:
            assert tool in server.stdio.tools()
            assert server.stdio.call(tool, **json.loads(arguments)).rstrip() == expected.rstrip()


def test_curl(serve):
    start, curl = blocks(SECTIONS["E2B"], "sh")
    curl = curl.replace("8000", str(serve(*shlex.split(start.replace("8000", "0"))[1:]).port))

    def send(line):
        return json.loads(subprocess.check_output(["sh", "-c", line], env=environment()))

    assert json.loads(send(curl)["result"]["content"][0]["text"])["logs"] == {"stdout": ["1\n"], "stderr": []}
    assert "result" not in send(curl.replace("KEY", "OTHER"))


def test_unlisted_tools_can_be_called(client):
    assert list(client.tools()) == NATIVE
    assert client.call("execute_python", code="x = 6") == "[No output]"
    assert client.ok("x * 7") == client.call("pyodide_execute", code="42") == "42"


def test_the_native_form_wins_a_shared_name(everything):
    tools = everything.stdio.rpc("tools/list")["result"]["tools"]
    assert [tool["name"] for tool in tools][: len(NATIVE)] == NATIVE
    assert len(tools) == len(everything.stdio.tools()) == 17
    assert all(len(tool["description"]) < 2048 for tool in tools)
    assert everything.stdio.run("1 / 0").is_error
    assert "No background call" in everything.stdio.call("get_output")


def test_sets_combine(serve, tmp_path):
    assert list(serve("--tools", "eryx,e2b").stdio.initialize().tools()) == ["run_code", "run_python"]
    done = command("--tools", "other", cwd=tmp_path)
    assert (done.returncode, "code-execution" in done.stderr) == (2, True)


def test_llama_index_lists_and_calls(everything):
    base = f"http://127.0.0.1:{everything.port}"
    client = [TOOLS / "llama-index/bin/python", ROOT / "tests/clients/llama_index_client.py"]
    output = subprocess.check_output(
        [*client, BINARY, f"{base}/sse", f"{base}/mcp"], env=environment(), cwd=everything.folder
    )
    for transport in ("stdio", "sse", "streamable"):
        seen = json.loads(output)[transport]
        assert seen["tools"] == list(everything.stdio.tools())
        assert (json.loads(seen["direct"])["stdout"], seen["wrapped"]) == (["42\n"], "42")
