"""Each tool has a title, and hints that are true for the server's flags."""

import pytest


def hints(tool):
    return {name for name in ("readOnly", "destructive", "openWorld") if tool["annotations"][f"{name}Hint"]}


@pytest.mark.parametrize(
    ("flags", "python", "shell"),
    [
        (["-v.:/mnt/data:ro", "--terminal=sandboxed"], set(), set()),
        ([], {"destructive"}, set()),
        (["--terminal=sandboxed"], {"destructive"}, {"destructive"}),
        (["-v.:/mnt/data:ro", "--net"], {"destructive", "openWorld"}, set()),
        (["-v.:/mnt/data:ro", "--mcp-config=mcp.json"], {"destructive", "openWorld"}, set()),
        (["-v.:/mnt/data:ro", "--terminal=host"], {"destructive", "openWorld"}, {"destructive", "openWorld"}),
    ],
)
def test_hints(serve, tmp_path, flags, python, shell):
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"inner": {"command": "true"}}}')
    tools = serve("--tools=all", *flags).stdio.tools()
    assert all(tool["title"] == tool["annotations"]["title"] for tool in tools.values())
    expected = {
        **dict.fromkeys(
            ["run_python", "pyodide_execute", "run_code", "execute_python", "python-scraper-executor"], python
        ),
        **{name: {"destructive"} for name in ["manage_session", "write_file", "edit_file", "reset_terminal"]},
        "pyodide_install-packages": set(),
        "execute_terminal": shell,
    }
    assert {name: hints(tool) for name, tool in tools.items()} == {
        name: expected.get(name, {"readOnly"}) for name in tools
    }


def test_instructions_fit_the_transport(server, any_client, transport):
    instructions = any_client.greeting["result"]["instructions"]
    assert len(instructions) < 700 and (f"PUT to http://127.0.0.1:{server.port}/files/" in instructions) == (
        transport != "stdio"
    )
