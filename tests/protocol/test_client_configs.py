"""Other clients' configs mean here what they mean there."""

import json
import sys

import pytest
from harness import command

# Tells how it was started, and has the tools `a`, `b` and `c`.
ECHO = """
import json, os, sys
for line in sys.stdin:
    message = json.loads(line)
    seen = {"args": sys.argv[1:], "key": os.environ.get("KEY")}
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "e", "version": "0"}},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in "abc"]},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(seen)}]},
    }
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}), flush=True)
"""


def echo(*arguments, **more):
    return {"command": sys.executable, "args": ["-c", ECHO, *arguments], **more}


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def start(serve, tmp_path, project):
    return lambda *flags, cwd=project, **variables: (
        serve(*flags, cwd=cwd, env={"HOME": tmp_path / "home", **variables}).stdio
    )


def seen(client, name):
    return json.loads(client.ok(f"import json; print(json.dumps(await mcp[{name!r}].a()))"))


def test_tools_that_the_user_disabled_are_neither_listed_nor_callable(start, tmp_path):
    filters = {
        "abc": {},
        "ac": {"excludeTools": ["b"]},
        "a": {"includeTools": ["a", "b"], "excludeTools": ["b"]},
        "bc": {"disabled_tools": ["a"]},
        "b": {"enabled_tools": ["b"]},
        "c": {"disabledTools": ["a", "b"]},
        "-": {"includeTools": []},
    }
    servers = {name: echo(**more) for name, more in filters.items()} | {"bad": echo(excludeTools="a")}
    client = start("--mcp-config", write(tmp_path / "mcp.json", {"mcpServers": servers}))
    for name in filters:
        assert client.ok(f"print(''.join(tool._name for tool in mcp[{name!r}]) or '-')") == f"{name}\n"
        for tool in "abc":
            assert ("disables the tool" in client.run(f"await mcp[{name!r}].{tool}()")) == (tool not in name)
    assert "excludeTools in its config must be a list" in client.run("await mcp['bad'].a()")


def test_what_an_editor_would_expand_is_expanded_or_refused(start, project, tmp_path):
    (project / ".env").write_bytes("\ufeff# keys\r\nKEY='a b'\r\nexport OTHER=2\r\n".encode())
    servers = {
        "known": echo("${workspaceFolder}/", "${workspaceFolderBasename}", "${userHome}", "${env:SET}", "${NO:-3}"),
        "file": echo("${env:OTHER}", envFile="${workspaceFolder}/.env"),
        "both": echo(envFile=".env", env={"KEY": "${UNSET}"}),
        "input": echo(env={"KEY": "${input:token}"}),
        "unset": echo("${env:UNSET}/"),
        "lost": echo(envFile="missing.env"),
    }
    client = start("--mcp-config", write(project / ".vscode/mcp.json", {"servers": servers}), cwd=tmp_path, SET="1")
    assert seen(client, "known")["args"] == [f"{project}/", "project", str(tmp_path / "home"), "1", "3"]
    assert (seen(client, "file"), seen(client, "both")["key"]) == ({"args": ["2"], "key": "a b"}, "")
    for name, cause in [("input", "${input:token}"), ("unset", "${env:UNSET}"), ("lost", "envFile cannot be read")]:
        reply = client.run(f"await mcp[{name!r}].a()")
        assert f'server "{name}" did not start' in reply and cause in reply


def test_a_users_own_config_has_a_workspace_folder_only_with_mcp_project(start, project, tmp_path):
    write(tmp_path / "home/.cursor/mcp.json", {"mcpServers": {"files": echo("${workspaceFolder}/")}})
    assert "${workspaceFolder}" in start("--mcp").run("await mcp['files'].a()")
    assert "${workspaceFolder}" in start("--mcp-project", f"--data-dir={project}", cwd="/").run(
        "await mcp['files'].a()"
    )
    assert seen(start("--mcp-project"), "files")["args"] == [f"{project}/"]


def test_claude_codes_servers_for_the_current_project(start, project, tmp_path):
    (project / ".git").mkdir()
    (project / "inner").mkdir()
    here = {"mcpServers": {"one": echo("local"), "own": echo()}, "disabledMcpServers": ["off"]}
    projects = {str(project): here, str(tmp_path): {"mcpServers": {"elsewhere": echo()}}}
    write(tmp_path / "home/.claude.json", {"mcpServers": {"one": echo("user"), "off": echo()}, "projects": projects})
    write(project / ".mcp.json", {"mcpServers": {"one": echo("project")}})
    for client in start("--mcp-project"), start("--mcp", cwd=project / "inner"):
        assert (client.ok("list(mcp)"), seen(client, "one")["args"]) == ("['one', 'own']", ["local"])
    assert seen(start("--mcp", cwd=tmp_path), "one")["args"] == ["user"]


@pytest.mark.parametrize(
    ("name", "document"),
    [
        (".claude.json", lambda env: {"projects": {"/elsewhere": {"mcpServers": {"s": {"command": "x", "env": env}}}}}),
        (".config/zed/settings.json", lambda env: {"context_servers": {"s": {"command": {"path": "x", "env": env}}}}),
        (".cursor/mcp.json", lambda env: {"mcpServers": {"s": {"command": "x", "envFile": "keys" if env else None}}}),
    ],
)
def test_no_mount_may_show_a_configs_secrets(tmp_path, project, name, document):
    for env, is_refused in [({"KEY": "s3cret"}, True), ({}, False)]:
        write(tmp_path / "home" / name, document(env))
        done = command("--mcp", f"-v{tmp_path}/home:/mnt/home:ro", env={"HOME": tmp_path / "home"}, cwd=project)
        assert ("would expose an MCP config" in done.stderr, done.returncode) == (is_refused, int(is_refused))
