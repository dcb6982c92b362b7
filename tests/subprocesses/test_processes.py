"""Starting, the cache, and leaving nothing behind."""

import shutil
import signal
import subprocess

import psutil
import pytest
from harness import BINARY, command, eventually, has_ended

SIX_SEVENS = ["run", "-c", "print(6 * 7)"]


def all_gone(processes):
    return eventually(lambda: all(map(has_ended, processes)))


def spinning(server):
    """Gives the server an idle session and one in a loop that nothing interrupts. Returns its processes."""
    server.stdio.ok("1", session="idle")
    server.stdio.ok("sum(range(10**12))", background=True)
    eventually(lambda: "0: running" in server.stdio.manage("list"))
    processes = server.children()
    assert len(processes) >= 3
    return processes


@pytest.mark.parametrize("flags", [[], ["--no-fork"]])
@pytest.mark.parametrize("how", ["end of input", signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.subset(keep=lambda how, flags: not flags or how in ("end of input", signal.SIGKILL))
def test_no_process_is_left_behind(serve, how, flags):
    server = serve(*flags)
    processes = spinning(server)
    server.process.stdin.close() if how == "end of input" else server.process.send_signal(how)
    assert server.process.wait(60) == (-signal.SIGKILL if how == signal.SIGKILL else 0)
    assert all_gone(processes)


def test_a_killed_keeper_is_replaced(serve):
    server = serve()
    spinning(server)
    [keeper] = server.children("__keeper")
    keeper.kill()
    eventually(lambda: set(server.children("__keeper")) - {keeper})
    assert server.stdio.ok("1", session="later") == "1"
    processes = server.children()
    server.process.kill()
    assert all_gone(processes)


def test_it_ends_when_the_client_stops_reading():
    process = subprocess.Popen([BINARY, "--cache-dir", "/dev/null"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait(60) == 0


def test_the_server_never_starts_v8(serve):
    server = serve()
    server.stdio.ok("1")
    reserved = 4 << 30  # V8 reserves more than this for WebAssembly's memory alone.
    assert psutil.Process(server.process.pid).memory_info().vms < reserved
    assert server.children("__template")[0].memory_info().vms > reserved


def test_the_binary_works_alone_with_an_empty_cache_and_no_network(tmp_path):
    alone = shutil.copy(BINARY, tmp_path)
    env = {"PYODIDE_CACHE_DIR": "", "HOME": tmp_path}
    done = command(
        "--net", "--map-root-user", alone, *SIX_SEVENS, binary=shutil.which("unshare"), env=env, cwd=tmp_path
    )
    assert (done.stdout, done.stderr) == ("42\n", "")
    assert list(tmp_path.glob(".cache/pyodide-mcp/images-*/*.base"))


def test_two_servers_fill_one_cache_and_damage_is_repaired(serve, tmp_path):
    cache = tmp_path / "cache"
    servers = [serve("--cache-dir", cache) for _ in range(2)]
    assert [server.stdio.ok("6 * 7") for server in servers] == ["42", "42"]
    for server in servers:
        server.stop()
    [image] = cache.glob("images-*/*.base")

    def rebuilds():
        before = image.stat().st_ino
        assert command("--cache-dir", cache, *SIX_SEVENS).stdout == "42\n"
        return image.stat().st_ino != before

    assert not rebuilds()
    content = bytearray(image.read_bytes())
    content[len(content) // 8] ^= 1
    for damaged in [content, content[:1000]]:
        image.write_bytes(damaged)
        assert rebuilds()
    assert not rebuilds()


def test_an_unwritable_cache_only_slows_the_start(serve, tmp_path):
    (tmp_path / "file").touch()
    server = serve("--cache-dir", tmp_path / "file/cache", "--no-fork")
    assert server.stdio.ok("6 * 7") == server.stdio.ok("6 * 7", session="second") == "42"
    assert "cannot write to the cache" in server.log
    assert server.log.count("making an image") == 1


def roles(server):
    """What `ps` shows of each guest, up to the comma."""
    titles = [" ".join(child.cmdline()).strip() for child in server.children()]
    return sorted(title.split(",")[0].removeprefix("pyodide-mcp ") for title in titles if "," in title)


def test_ps_shows_the_role_of_each_process(serve, no_images):
    server = serve(*no_images)
    client = server.stdio.initialize()
    client.ok("x = 1")
    eventually(lambda: roles(server) == ["checkpoint", "session", "template"])
    assert "session," in server.worker_of(client).cmdline()[0]
    # The fork of a checkpoint that takes a killed worker's place is a session again.
    assert "undone" in client.run("sum(range(10**12))", timeout_ms=100)
    assert "session," in server.worker_of(client).cmdline()[0]


def test_ps_shows_the_role_of_a_process_that_was_not_forked(serve):
    server = serve("--no-fork")
    server.stdio.initialize().ok("x = 1")
    eventually(lambda: roles(server) == ["session"])
