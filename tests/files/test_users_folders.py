"""The tools and mounts harm nothing that the user did not offer."""

import os
import shutil

import pytest
from harness import BINARY, CACHE, command, request
from harness.folders import state

WRITES = {
    "write": ("write_file", {"content": "new"}, "new"),
    "longer": ("write_file", {"content": "new and longer"}, "new and longer"),
    "append": ("write_file", {"content": "!", "append": True}, "the old!"),
    "edit": ("edit_file", {"old": "old", "new": "newer"}, "the newer"),
}
# Ways to name /mnt/data/a. The last two pass through the session.
PATHS = ["/mnt/data/a", "a", "/tmp/link"]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("the old")
    return tmp_path / "data/a"


@pytest.fixture
def in_mount(serve, file):
    server = serve("--stdio", "--streamable", "--port=0", "--workspace=w")
    server.stdio.ok("import os; os.chdir('/mnt/data'); os.symlink('/mnt/data/a', '/tmp/link')")
    return server


def test_a_tool_that_destroys_refuses_an_argument_that_it_does_not_know(serve, file):
    client = serve().stdio
    client.ok("x = 41")
    for tool, arguments, name in [
        ("write_file", {"path": "/mnt/data/a", "content": "new", "mode": "a"}, "mode"),
        ("write_file", {"path": "/mnt/data/a", "content": "new", "overwrite": False}, "overwrite"),
        ("edit_file", {"path": "/mnt/data/a", "old": "old", "new": "new", "dry_run": True}, "dry_run"),
        ("manage_session", {"action": "close", "session_id": "other"}, "session_id"),
        ("manage_session", {"action": "reset", "variables": ["y"]}, "variables"),
        ("reset_terminal", {"name": "other"}, "name"),
    ]:
        reply = client.call(tool, **arguments)
        assert reply.is_error and f"nothing was changed, as this tool has no such argument: {name}. Its" in reply
    assert (file.read_text(), client.ok("x")) == ("the old", "41")
    reply = client.call("write_file", path="/mnt/data/a", content="new", explanation="why", _meta={}, mode=None)
    assert (reply.is_error, file.read_text()) == (False, "new")


def test_a_read_only_file_is_left_alone(in_mount, file):
    file.chmod(0o444)
    in_mount.stdio.ok("open('/tmp/own', 'w').write('the old'); os.chmod('/tmp/own', 0o444)")
    before = state(file.parent)
    for path in [*PATHS, "/tmp/own"]:
        for tool, arguments, _ in WRITES.values():
            reply = in_mount.stdio.call(tool, path=path, **arguments)
            assert reply.is_error and "it is read-only" in reply
        assert request(in_mount.port, "PUT", f"/files/{path.lstrip('/')}?workspace=w", b"new").status == 403
    assert (state(file.parent), in_mount.stdio.ok("open('/tmp/own').read()")) == (before, "'the old'")


def test_hard_links_stay_one_file(in_mount, file, tmp_path):
    (twin := tmp_path / "twin").hardlink_to(file)
    for path in PATHS:
        for tool, arguments, expected in WRITES.values():
            file.write_text("the old")
            assert not in_mount.stdio.call(tool, path=path, **arguments).is_error
            assert (twin.read_text(), twin.samefile(file)) == (expected, True)
        assert request(in_mount.port, "PUT", f"/files/{path.lstrip('/')}?workspace=w", b"sent").status == 200
        assert (twin.read_text(), os.listdir(file.parent)) == ("sent", ["a"])


def test_any_other_file_is_replaced_at_once_and_keeps_its_attributes(in_mount, file):
    file.chmod(0o640)
    os.setxattr(file, "user.tag", b"red")
    for path in PATHS:
        for tool, arguments, expected in [WRITES["write"], WRITES["edit"]]:
            file.write_text("the old")
            with file.open() as reader:
                assert not in_mount.stdio.call(tool, path=path, **arguments).is_error
                assert (reader.read(), file.read_text()) == ("the old", expected)
            assert (file.stat().st_mode & 0o777, os.getxattr(file, "user.tag")) == (0o640, b"red")


def test_a_full_disk_leaves_a_linked_file_whole(serve, tmp_path):
    (tmp_path / "data").mkdir()
    small_disk = 'mount -t tmpfs -o size=1m none data && echo old >data/a && ln data/a data/b && exec "$0" "$@"'
    client = serve(launcher=["unshare", "--map-root-user", "--mount", "sh", "-c", small_disk]).stdio
    assert "No space left" in client.call("write_file", path="/mnt/data/a", content="x" * 700_000)
    assert (
        client.ok("import os; open('/mnt/data/b').read(), sorted(os.listdir('/mnt/data'))") == r"('old\n', ['a', 'b'])"
    )


@pytest.mark.parametrize("by", ["flag", "variable"])
def test_a_tilde_is_the_home_folder_in_every_path(serve, tmp_path, by):
    (home := tmp_path / "home").mkdir()
    (start := tmp_path / "start").mkdir()
    (home / "in").mkdir()
    (home / "cache").symlink_to(CACHE)
    (home / "tokens").write_text("key")
    (home / "mcp.json").write_text('{"mcpServers": {}}')
    paths = {"data-dir": "~/x", "cache-dir": "~/cache", "state": "~/state", "package-base-url": "~/in"}
    flags = ["--stdio", "--sse", "--port=0", "--workspace=w", "--token-file=~/tokens", "--mcp-config=~/mcp.json"]
    flags += ["-v~/in:/mnt/in", *(f"--{name}={path}" for name, path in paths.items() if by == "flag")]
    env = {f"PYODIDE_{name.upper().replace('-', '_')}": path for name, path in paths.items() if by == "variable"}
    server = serve(*flags, cwd=start, env={"HOME": home, "CODE_EXEC_LOG_DIR": "~/logs", **env})
    server.stdio.call("execute_python", code="for point in 'data', 'in': open(f'/mnt/{point}/a', 'w').close()")
    server.end_input()
    assert os.listdir(start) == []
    assert [(home / path).exists() for path in ["x/a", "in/a", "state/records", "logs"]] == [True] * 4


def test_a_mount_that_was_moved_to_the_trash_is_not_written(serve, file, tmp_path):
    (volume := tmp_path / "volume").mkdir()
    (trash := tmp_path / "Trash").mkdir()
    client = serve(f"-v{volume}:/mnt/volume").stdio
    client.ok("import os; held = open('/mnt/data/a', 'ab', 0); os.listdir('/mnt/volume')")
    for folder in volume, file.parent:
        folder.rename(trash / folder.name)
    before = state(trash)
    assert "FileNotFoundError" in client.run("held.write(b'more')")
    assert "FileNotFoundError" in client.run("open('/mnt/volume/b', 'w')")
    assert client.call("write_file", path="/mnt/volume/b", content="new").is_error
    assert client.ok("os.path.exists('/mnt/data/a')") == "False"
    assert not client.call("write_file", path="/mnt/data/a", content="new").is_error
    assert (state(trash), file.read_text(), volume.exists()) == (before, "new", False)

    (trash / "volume").rename(volume)
    assert not client.call("write_file", path="/mnt/volume/b", content="new").is_error
    assert (volume / "b").read_text() == "new"


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home/.local/share/other").mkdir(parents=True)
    (tmp_path / "home/notes").write_text("mine")
    return tmp_path / "home"


STORE = "/home/me/.local/share/pyodide-mcp"


@pytest.mark.parametrize("uses_store", [True, False])
def test_a_mount_of_the_home_folder_hides_the_default_store(serve, home, uses_store):
    earlier = serve("--workspace=private", env={"HOME": home})
    earlier.stdio.ok("secret = 41")
    earlier.end_input()
    store = home / ".local/share/pyodide-mcp"
    (home / "relative").symlink_to(".local/share/pyodide-mcp/sessions")
    (home / "absolute").symlink_to(store / "sessions/lock")
    flags = ["--stdio", "--sse", "--port=0", "-v~:/home/me", *["--workspace=w"] * uses_store]
    server = serve(*flags, env={"HOME": home})
    client, before = server.stdio, {path: now for path, now in state(store / "sessions/data").items() if path.is_file()}

    walk = "import os, shutil; {name for _, *names in os.walk('/home/me', followlinks=True) for name in sum(names, [])}"
    assert client.ok(f"{walk} & {{'other', 'sessions', 'records', 'lock'}}") == "{'other'}"
    for path in [
        f"{STORE}/sessions/lock",
        "/home/me/relative/lock",
        "/home/me/absolute",
        "/home/me/.local/share/other/../pyodide-mcp/sessions/lock",
    ]:
        assert "FileNotFoundError" in client.run(f"open({path!r})")
        assert client.run(f"open({path!r}, 'w')").is_error
        assert client.call("read_file", path=path).is_error
        assert client.call("write_file", path=path, content="x").is_error
        assert "error" in client.rpc("resources/read", {"uri": f"file://{path}"})
    assert request(server.port, "GET", f"/files{STORE}/sessions/lock").status == 404
    assert client.call("read_file", path=STORE) == "(empty folder)"
    assert [found["name"] for found in client.rpc("resources/list")["result"]["resources"]] == ["/home/me/notes"]
    for code in [
        "os.rename('/home/me/.local', '/home/me/moved')",
        f"os.rename('/home/me/.local/share/other', '{STORE}/sessions')",
        "os.chmod('/home/me/.local/share', 0)",
        f"os.makedirs('{STORE}/sessions/forged')",
        "os.rename('/home/me/.local/share/other', '/home/me/.cache/pyodide-mcp')",
    ]:
        assert "PermissionError" in client.run(code)
    # Code can also send a request itself, and leave links and `..` to the server.
    for path in ["relative/lock", "absolute", "relative/../sessions/lock", "relative/."]:
        ask = {"path": {"mount": 1, "path": path, "action": {"open": {"read": True, "write": False, "append": False}}}}
        assert "FileNotFoundError" in client.run(f"from _sandbox import broker; broker.request({ask})")
    assert client.run("shutil.rmtree('/home/me/.local')").is_error
    client.ok("os.makedirs('/home/me/new/deep'); os.rename('/home/me/notes', '/home/me/new/deep/notes')")
    assert client.call("read_file", path="/home/me/new/deep/notes") == "mine"
    assert before.items() <= state(store).items()
    assert serve("--workspace=private", env={"HOME": home}).stdio.ok("secret + 1") == "42"


def test_a_mount_of_the_home_folder_hides_the_cache_and_the_program(serve, home):
    (home / ".cargo/bin").mkdir(parents=True)
    (home / ".cache").mkdir()
    (home / ".cache/pyodide-mcp").symlink_to(CACHE)
    program = shutil.copy(BINARY, home / ".cargo/bin")
    client = serve("-v~:/home/me", env={"HOME": home, "PYODIDE_CACHE_DIR": ""}, binary=program).stdio
    assert client.ok("import os; os.listdir('/home/me/.cargo/bin')") == "[]"
    for code in [
        "os.remove('/home/me/.cache/pyodide-mcp')",
        "open('/home/me/.cargo/bin/pyodide-mcp', 'w')",
        "os.rename('/home/me/notes', '/home/me/.cargo/bin/pyodide-mcp')",
    ]:
        assert "PermissionError" in client.run(code)


def test_the_store_is_recognised_under_another_path(serve, home, tmp_path):
    """A second mount of the disk gives one folder two paths, as a file system that ignores case does."""
    (home / ".local/share/pyodide-mcp/sessions").mkdir(parents=True)
    (tmp_path / "alias").mkdir()
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind home alias && exec "$0" "$@"']
    client = serve("-valias:/home/me", env={"HOME": home}, launcher=launcher).stdio
    assert client.ok("import os; os.listdir('/home/me/.local/share/pyodide-mcp')") == "[]"
    refused = serve("-valias:/home/me", "--state=home/state", launcher=launcher)
    assert refused.process.wait(60) == 1
    refused.logs("would expose the saved sessions")


def test_what_cannot_hide_the_default_store_is_refused(home, tmp_path):
    (home / ".local/share/pyodide-mcp/sessions").mkdir(parents=True)
    for flags in [["-v~/.local/share/pyodide-mcp/sessions:/mnt/in:ro"], ["-v~:/home/me", "--terminal=sandboxed"]]:
        done = command(*flags, env={"HOME": home}, cwd=tmp_path)
        assert (done.returncode, "would expose the saved sessions" in done.stderr) == (1, True)
