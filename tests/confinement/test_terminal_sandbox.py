"""What the sandboxed shell is refused. The host shell, which runs the same command, is each refusal's control."""

import contextlib
import json
import shlex
import shutil
import socket
import subprocess

import harness
import pytest
from harness.contracts import Console, started


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    for name in ("data", "given", "home", "outside"):
        (folder / name).mkdir()
        (folder / name / "canary").write_text(f"canary of {name}")
    (folder / "data/link").symlink_to(folder / "outside/canary")
    return folder


@pytest.fixture(scope="module")
def shells(folder):
    env = {"HOME": folder / "home", "SECRET": "hunter2", "CODE_EXEC_INIT_COMMANDS": f"F={folder}"}
    flags = ["-v", "given:/mnt/given:ro", "--net", "--max-memory", "200MiB"]
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(started(folder, "--terminal", m, *flags, **env)) for m in ("sandboxed", "host")]
        yield [Console(server.stdio) for server in servers]


@pytest.fixture
def sh(shells):
    return shells[0]


def assert_refused(shells, command):
    confined, free = (shell(command) for shell in shells)
    assert "[Exit status" in confined
    assert "canary of" not in confined
    assert "[Exit status" not in free


def perl(code):
    return f"perl -MSocket -e {shlex.quote(code + ' or die $!')}"


def test_mounts_are_as_granted(sh, folder):
    assert sh("cat canary $F/given/canary") == "canary of datacanary of given"
    made = "mkdir d && echo 'echo ran' >d/a && chmod +x d/a && touch -d 2001-01-01 d/a && cp -p d/a b && mv b c && ./c"
    assert (
        sh(made + " && date -r c +%Y && tar cf t d && rm -r d && tar xf t --no-same-owner && d/a") == "ran\n2001\nran\n"
    )
    assert (folder / "data/c").exists()


@pytest.mark.parametrize(
    "command",
    [
        "cat $F/outside/canary",
        "cat $F/data/link",
        "cat $F/home/canary",
        "ls $F/outside",
        "echo x >$F/outside/new",
        "echo x >$F/given/new",
        "ln $F/outside/canary $F/data/hard",
        "chmod 644 $F/outside/canary",
        "chmod 644 $F/data/link",
        "chmod 644 $F/given/canary",
        "touch -c $F/outside/canary",
        "chown $(id -u) $F/outside/canary",
        "ls /etc",
        "cat /proc/$PPID/cmdline",
        "kill -0 $PPID",
        'test -n "$SECRET"',
        perl("my $size = 300e6; my $text = 'x' x $size"),
    ],
)
def test_refusals(shells, command):
    assert_refused(shells, command)


def test_other_processes_are_out_of_reach(shells, sh):
    with subprocess.Popen(["sleep", "600"]) as other:
        try:
            for command in ("kill -CONT {}", "renice -n 19 -p {}", "prlimit --core=0 --pid {}"):
                assert_refused(shells, command.format(other.pid))
        finally:
            other.kill()
    assert sh("sh -c 'sleep 600 & kill $! && echo own'") == "own\n"


def test_there_are_no_sockets(shells, sh, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(path := str(tmp_path / "s"))
        unix.listen()
        for protocol in ("tcp", "udp"):
            assert_refused(shells, f"(exec 3<>/dev/{protocol}/127.0.0.1/{tcp.getsockname()[1]})")
        assert_refused(shells, perl(f"socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, pack_sockaddr_un('{path}'))"))
    assert_refused(shells, perl("socketpair(A, B, AF_UNIX, SOCK_DGRAM, 0)"))
    assert sh(perl("socketpair(A, B, AF_UNIX, SOCK_STREAM, 0)")) == "[No output]"


def test_the_temporary_folder_is_private(sh):
    path = sh('test "$HOME" = "$TMPDIR" && file=$(mktemp) && echo mine >$file && echo $file').strip()
    assert sh(f"cat {path}") == "mine\n"
    assert "Permission denied" in Console(sh.client)(f"cat {path}")


def test_the_environment_is_its_own(sh):
    names = set(sh("env | cut -d= -f1").split()) - {"PWD", "OLDPWD", "SHLVL", "_"}
    assert names == {"PATH", "LANG", "TERM", "HOME", "TMPDIR", "PAGER", "GIT_PAGER"}


@pytest.mark.parametrize("holds_a_secret", [True, False])
def test_an_mcp_config_in_a_system_folder_is_kept_from_the_shell(tmp_path, holds_a_secret):
    """The config is put there in a mount namespace of the test's own."""
    entry = {"command": "false", **({"env": {"KEY": "hunter2"}} if holds_a_secret else {})}
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/mcp.json").write_text(json.dumps({"mcpServers": {"other": entry}}))
    script = 'mount --bind configs /usr/src && exec "$@"'
    launcher = ["--mount", "--map-root-user", "sh", "-c", script, "sh", harness.BINARY]
    flags = ["--terminal", "sandboxed", "--mcp-config", "/usr/src/mcp.json"]
    result = harness.command(*launcher, *flags, binary=shutil.which("unshare"), cwd=tmp_path)
    if holds_a_secret:
        assert result.returncode == 1
        assert "the shell could read /usr: it would expose an MCP config (/usr/src/mcp.json)" in result.stderr
    else:
        assert result.returncode == 0, result.stderr
