"""The recipes of docs/frameworks.md, each run with its own framework."""

import shlex
import subprocess

import pytest
from harness import BINARY, CACHE, TOOLS, environment
from harness.manual import PAGES, blocks, examples

SECTIONS = {text.partition("\n")[0]: text for text in PAGES["docs/frameworks.md"].split("\n## ")[1:]}
ENVIRONMENTS = {"LangChain": "langchain", "Pydantic AI": "agents", "OpenAI Agents SDK": "agents", "FastMCP": "fastmcp"}


def run(framework, recipe, folder):
    python = TOOLS / ENVIRONMENTS[framework] / "bin/python"
    settings = environment(HOME=folder, PATH=f"{folder}:{BINARY.parent}", OPENAI_AGENTS_DISABLE_TRACING=1)
    return subprocess.run([python, "-c", recipe], env=settings, cwd=folder, capture_output=True, text=True, timeout=240)


@pytest.fixture
def port(serve):
    return serve(*shlex.split(examples("docs/frameworks.md", "sh")[0])[1:], "--port=0").port


@pytest.mark.parametrize("framework", SECTIONS)
def test_a_dataframe_lasts_over_http(framework, port, tmp_path):
    recipe = blocks(SECTIONS[framework], "python")[0].replace("3020", str(port))
    assert "session=" not in recipe and '"session"' not in recipe
    done = run(framework, recipe, tmp_path)
    assert done.stdout.strip() == "42", done.stderr


def test_control_without_a_workspace_langchain_is_told_why_its_state_is_gone(port, tmp_path):
    recipe = blocks(SECTIONS["LangChain"], "python")[0].replace("3020/mcp?workspace=report", f"{port}/mcp")
    done = run("LangChain", recipe, tmp_path)
    assert all(words in done.stdout + done.stderr for words in ["NameError", "This session is new", "?workspace=NAME"])


def test_a_dataframe_lasts_over_stdio_with_a_process_for_each_call(tmp_path):
    recipe, stdio = blocks(SECTIONS["LangChain"], "python")
    [http] = [line for line in recipe.splitlines() if line.startswith("server = ")]
    # The SDK passes on few variables, so the tests' cache and packages come by flags.
    program = tmp_path / "pyodide-mcp"
    program.write_text(f'#!/bin/sh\nexec "{BINARY}" --cache-dir "{CACHE}" --package-base-url "{TOOLS}/wheels" "$@"\n')
    program.chmod(0o755)
    done = run("LangChain", recipe.replace(http, stdio), tmp_path)
    assert done.stdout.strip() == "42", done.stderr
    assert len(list(tmp_path.glob(".local/share/pyodide-mcp/sessions/records/*/*/*"))) == 1
