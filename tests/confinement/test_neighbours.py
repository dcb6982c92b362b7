"""No client or session can lock others out."""

import json
import os
import resource
import shutil
import tempfile
import threading

import psutil
import pytest
from harness import BINARY, Server, command, eventually, request
from harness.clients import begin, events
from harness.packages import cache_without_packages

HTTP = ["--sse", "--streamable", "--port=0"]
MEGABYTE = 1 << 20
LEAK = """
files = []
try:
    while True: files.append(open('/mnt/data/f', 'a'))
except OSError as error: print(len(files), error.strerror)
"""


def warm(server):
    server.connect("stateless").ok("1")
    return server.reset_peak_memory()


def is_healthy(server):
    return request(server.port, "GET", "/healthz").status == 200


def tool_call(number, tool, **arguments):
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}


@pytest.mark.parametrize("query", ["", "?workspace={}"])
def test_a_session_that_was_left_after_one_call_makes_room_and_is_told_so(serve, query):
    # With no data folder, a workspace cannot sleep.
    server = serve(*HTTP, "--max-sessions=3", env={"HOME": "/dev/null"})
    regular, stream = server.connect("streamable").initialize(), server.connect("sse").initialize()
    for client, code in [(regular, "x = 40"), (regular, "x += 1"), (stream, "x = 41")]:
        client.ok(code)
    visitors = [server.connect("streamable", query=query.format(number)).initialize() for number in range(4)]
    assert [visitor.ok("x = 6; x * 7") for visitor in visitors] == ["42"] * 4
    reply = visitors[0].ok("'x' in globals()")
    assert reply.startswith("False\n") and "ended to make room for another (--max-sessions)" in reply
    assert regular.ok("x + 1") == stream.ok("x + 1") == "42"
    assert "no room" in visitors[0].run("1", session="new")


def test_one_owner_never_ends_anothers_session(serve):
    server = serve(*HTTP, "--max-sessions=1", "--token=a", "--token=b")
    first, second = (server.connect("stateless", token=token) for token in "ab")
    first.ok("1")
    handle = first.ok("x = 41").handle
    assert "no room for another session" in second.run("1")
    assert first.ok("x + 1", session=handle) == "42"


def test_anothers_saved_session_sleeps_only_if_it_loses_nothing(serve, store):
    server = serve(*HTTP, "--max-sessions=1", "--token=a", "--token=b", *store.flags)
    first, second = (server.connect("stateless", token=token, query="?workspace=w") for token in "ab")
    first.ok("import threading; gate = threading.Event(); thread = threading.Thread(target=gate.wait); thread.start()")
    assert "no room for another session" in second.run("1")
    first.ok("gate.set(); thread.join()")
    assert (second.ok("1"), first.ok("thread.is_alive()")) == ("1", "False")


@pytest.mark.parametrize("filler", ["0", "[]", '{"":0}'])
@pytest.mark.subset(keep=lambda transport, filler: transport == "streamable" or filler == "0")
def test_a_request_of_many_small_values_is_refused(serve, transport, filler):
    server = serve("--stdio", *HTTP)
    before, client = warm(server), server.connect(transport)
    body = json.dumps(tool_call(99, "run_python", code="1", more="HERE"))
    body = body.replace('"HERE"', f"[{','.join([filler] * (15_000_000 // (len(filler) + 1)))}]").encode()
    client.send_bytes(body)
    assert "may hold 20000 JSON values" in client.wait(99)["error"]["message"]
    assert server.peak_memory() - before < 10 * len(body)
    assert client.ok("6 * 7", more=[0] * 19_000).startswith("42\n")


def test_the_largest_request_takes_under_ten_times_its_size(serve, transport):
    server = serve("--stdio", *HTTP)
    before, text = warm(server), '[0,"\\\\",{:' * 1_100_000
    reply = server.connect(transport).call("write_file", path="/mnt/data/a", content=text)
    assert reply.startswith(f"Wrote {len(text)} bytes to /mnt/data/a.\n[Step ")
    assert server.peak_memory() - before < 10 * len(json.dumps(text))


def test_one_owners_unanswered_requests_are_bounded(serve):
    server = serve(*HTTP, "--token=a", "--token=b")
    greedy, neighbour = (server.connect("stateless", token=token) for token in "ab")
    large = "#" * 15 * MEGABYTE
    for _ in range(17):
        greedy.start_call("run_python", code=f"import time; time.sleep(99) {large}", session="s", timeout_ms=99_000)
    eventually(lambda: "17 call(s)" in greedy.manage("list"))
    refusal = request(
        server.port, "POST", "/mcp", tool_call(1, "run_python", code=large + large[: MEGABYTE // 2]), greedy.headers
    )
    assert (refusal.status, "256 MiB" in refusal.json()["error"]["message"]) == (429, True)
    assert neighbour.ok(f"6 * 7 {large}").startswith("42")
    server.kill()


@pytest.mark.parametrize("method", ["read_file", "resource"])
def test_a_client_that_stops_reading_holds_little_and_loses_nothing(serve, tmp_path, method, full):
    count = 900 if full else 300
    (tmp_path / "data").mkdir()
    (tmp_path / "data/big").write_bytes(os.urandom(700_000))
    server = serve(*HTTP)
    before, stream = warm(server), events(begin(server.port, "GET", "/sse").getresponse())
    endpoint = next(stream)
    for number in range(count):
        message = tool_call(number, "read_file", path="/mnt/data/big", encoding="base64")
        if method == "resource":
            message |= {"method": "resources/read", "params": {"uri": "file:///mnt/data/big"}}
        assert request(server.port, "POST", endpoint, message).status == 202
    assert server.connect("sse").call("read_file", path="/mnt/data").startswith("big")
    assert server.peak_memory() - before < 60 * MEGABYTE
    assert sorted(json.loads(next(stream))["id"] for _ in range(count)) == list(range(count))


def test_other_replies_that_are_not_read_end_in_a_refusal(serve):
    server = serve(*HTTP, "--max-output=1000000")
    stream = events(begin(server.port, "GET", "/sse").getresponse())
    endpoint, numbers = next(stream), iter(range(10_000))

    def post():
        return request(
            server.port, "POST", endpoint, tool_call(next(numbers), "run_python", code="print('x' * 900_000)")
        )

    refusal = eventually(lambda: (response := post()).status != 202 and response)
    assert (refusal.status, "read them before you send more" in refusal.json()["error"]["message"]) == (429, True)
    eventually(lambda: next(stream) and post().status == 202)


def test_the_replies_to_one_batch_are_bounded(serve, tmp_path, transport):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/big").write_text("x" * 10 * MEGABYTE)
    client = serve("--stdio", *HTTP).connect(transport)
    read = {"jsonrpc": "2.0", "method": "resources/read", "params": {"uri": "file:///mnt/data/big"}}
    client.send([read | {"id": number} for number in range(20)])
    replies = client.wait("batch")
    assert sorted(reply["id"] for reply in replies) == list(range(20))
    assert [sum(part in json.dumps(reply)[:300] for reply in replies) for part in ["contents", "32 MiB"]] == [3, 17]


def test_sessions_that_leak_files_leave_room_for_others(serve):
    server = serve(*HTTP, launcher=["prlimit", "--nofile=1024"])
    client = server.connect("stateless")
    counts = [int(client.ok(LEAK, session=name).split()[0]) for name in range(5)]
    assert counts == [256, 256, 24, 8, 8]
    client.ok("x = 41; open('/mnt/data/f').close()", session="neighbour")
    assert "This call was undone" in client.run("import os; os.abort()", session="neighbour")
    assert (client.ok("x + 1", session="neighbour"), is_healthy(server)) == ("42", True)
    client.manage("close", session=0)
    eventually(lambda: client.ok(LEAK, session="neighbour").startswith("256 "))


def test_running_out_of_descriptors_passes_and_keeps_the_template(serve, no_images):
    server = serve("--stdio", *HTTP, *no_images)
    template, process = server.template(), psutil.Process(server.process.pid)
    server.stdio.ok("x = 41")
    limits = process.rlimit(resource.RLIMIT_NOFILE)
    process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    assert "ulimit -n" in server.stdio.run("1", session="late")
    assert server.stdio.ok("x + 1") == "42"
    process.rlimit(resource.RLIMIT_NOFILE, limits)
    assert (is_healthy(server), server.stdio.ok("1", session="late"), template.is_running()) == (True, "1", True)


def test_health_returns_without_any_new_session(serve, no_images):
    server = serve("--stdio", *HTTP, *no_images)
    template, process = server.template(), psutil.Process(server.process.pid)
    limits = process.rlimit(resource.RLIMIT_AS)
    template.kill()
    # V8 cannot start within this, and a new template inherits it.
    process.rlimit(resource.RLIMIT_AS, (4 << 30, limits[1]))
    assert "Cannot start Python" in server.stdio.run("1")
    assert not is_healthy(server)
    server.logs("no new session can start: ")
    process.rlimit(resource.RLIMIT_AS, limits)
    eventually(lambda: is_healthy(server))
    server.logs("Python starts again")


def test_running_out_of_processes_passes():
    # The limit does not hold for root, and in a namespace of its own it counts this server's processes alone.
    as_other = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        options = {"binary": shutil.copy(BINARY, folder), "cwd": folder, "env": {"PYODIDE_CACHE_DIR": "cache"}}
        with Server(launcher=[*as_other, "unshare", "--user", "prlimit", "--nproc=24"], **options) as server:
            client = server.stdio
            client.ok("x = 41")
            replies = [client.run("1", session=name) for name in range(1, 30)]
            assert replies[0] == "1" and "ulimit -u" in replies[-1]
            assert client.call("read_file", path="/mnt/data") == "(empty folder)"
            assert client.ok("x + 1") == "42"
            for name in range(1, 30):
                assert not client.manage("close", session=name).is_error
            assert (client.manage("reset"), client.ok("6 * 7")) == ("Session 0 was reset.", "42")
            assert "panicked" not in server.log


def guests_memory(server):
    total = 0
    for child in server.children():
        try:
            total += child.memory_full_info().pss
        except psutil.Error:
            continue
    return total


def test_the_call_that_would_pass_the_total_is_undone(serve, no_images):
    server = serve("--max-total-memory=700MiB", *no_images)
    client, highest, stop = server.stdio, 0, threading.Event()
    client.ok("x = bytearray(b'x') * 200_000_000", session="neighbour")
    client.ok("x = 41")

    def watch():
        nonlocal highest
        while not stop.wait(0.02):
            highest = max(highest, guests_memory(server))

    (watcher := threading.Thread(target=watch)).start()
    reply = client.run("x = []\nimport time\nfor _ in range(90): x.append(bytearray(b'x') * 10**7); time.sleep(0.02)")
    stop.set()
    watcher.join()
    assert "--max-total-memory" in reply and "This call was undone" in reply
    assert 500 * MEGABYTE < highest < 900 * MEGABYTE
    assert (client.ok("x + 1"), client.ok("len(x)", session="neighbour")) == ("42", "200000000")


def test_a_checkpoints_copy_counts_too(serve, no_images):
    client = serve("--max-total-memory=700MiB", *no_images).stdio
    client.ok("import time; x = [bytearray(b'a') * 10**7 for _ in range(38)]")
    assert "--max-total-memory" in client.run("for block in x: block[:] = b'b' * 10**7; time.sleep(0.05)")
    assert client.ok("{block[0] for block in x}") == "{97}"


def test_idle_sessions_sleep_to_make_room_in_the_total(desktop, no_images):
    client = desktop("--max-total-memory=700MiB", *no_images).stdio
    fill = "import time; x = [time.sleep(0.02) or bytearray(b'x') * 10**7 for _ in range(30)]"
    for name in "abc":
        client.ok(fill, session=name)
    assert "a: asleep" in client.manage("list")
    assert [client.ok("len(x)", session=name) for name in "abc"] == ["30"] * 3


def test_a_total_that_cannot_work_is_refused():
    assert "at least 256MiB" in command("--max-total-memory=1MB").stderr


@pytest.mark.parametrize("flags", [[], ["--no-fork"]])
def test_freed_memory_goes_back_to_the_system(serve, tmp_path, flags):
    server = serve(*flags, "--cache-dir", cache_without_packages(tmp_path / "cache", compiled=True))
    client = server.stdio

    client.ok("import numpy as np; first = np.arange(10**6); big = np.ones(700_000_000, 'u1'); last = np.arange(10**6)")
    before = eventually(lambda: (total := guests_memory(server)) > 700_000_000 and total)
    client.ok("del big")
    # The checkpoints that `undo` can go back to keep the array for ten steps.
    for _ in range(10):
        client.ok("pass")
    eventually(lambda: guests_memory(server) < before - 600_000_000)
    assert (
        client.ok("print(first.sum(), last.sum(), np.ones(600_000_000, 'u1').sum())")
        == f"{499999500000} " * 2 + "600000000\n"
    )


def test_returning_memory_never_touches_what_is_in_use(client):
    client.ok("import random; rng, blocks = random.Random(16), {}")
    step = """
for _ in range(6):
    key = rng.randrange(12)
    if blocks.pop(key, None) is None:
        blocks[key] = bytearray([key + 1]) * rng.choice([10**5, 2**22 - 9, 2**22, 2**23 + 1, 3 * 10**7])
all(block.count(key + 1) == len(block) for key, block in blocks.items())
"""
    assert {client.ok(step) for _ in range(40)} == {"True"}


def test_a_cache_that_hangs_stops_nothing_else(serve, no_images):
    assert command("run", "-c", "1", *no_images).returncode == 0
    for file in no_images[1].glob("images-*/*.code"):
        file.unlink()
        os.mkfifo(file)
    server = serve("--stdio", *HTTP, *no_images)
    server.stdio.start_call("run_python", code="1")
    eventually(lambda: "0: " in server.stdio.manage("list"))
    assert (is_healthy(server), server.stdio.call("read_file", path="/mnt/data")) == (True, "(empty folder)")
