"""A saved session leaves memory when it is unused, and the store when it has long been so."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

from harness import eventually
from harness.folders import start_waiting


def session_processes(server):
    return [process for role in ["session", "checkpoint", "snapshotter"] for process in server.children(f"-mcp {role}")]


def test_an_idle_session_has_no_process_and_wakes_whole(desktop, store):
    server = desktop("--idle-timeout=1")
    server.stdio.ok("x = 41")
    server.stdio.ok("print('from the background'); 1 / 0", background=True)
    store.await_sleep()
    eventually(lambda: not session_processes(server))
    assert server.stdio.manage("list").startswith("0: asleep, idle for ")
    assert server.stdio.manage("interrupt") == "Session 0 has no call to interrupt."
    assert not session_processes(server)

    unread = server.stdio.call("get_output")
    assert unread.is_error and unread.startswith("from the background\n") and "ZeroDivisionError" in unread
    assert server.stdio.ok("x + 1") == "42"
    assert server.stdio.manage("list").endswith("3 call(s)")


def test_what_tasks_did_between_calls_is_saved_and_they_go_on(desktop, store, tmp_path):
    server = desktop("--idle-timeout=1")
    server.stdio.ok(
        "import asyncio\nsteps, gate = [], asyncio.Event()\n"
        "async def work():\n"
        "    await asyncio.sleep(0.1); steps.append(1); print('between calls')\n"
        "    await gate.wait(); await asyncio.sleep(0.1); steps.append(2)\n"
        "task = asyncio.ensure_future(work()); timer = asyncio.ensure_future(asyncio.sleep(999))"
    )
    store.await_sleep()
    assert server.stdio.ok("print(steps); gate.set(); await task; steps") == "between calls\n[1]\n[1, 2]"


def test_max_sessions_bounds_only_those_awake(desktop):
    server = desktop("--max-sessions=2")
    for number in range(8):
        assert server.stdio.ok(f"x = {number}", session=number) == "(no output)"
    eventually(lambda: len(server.children("-mcp session")) == 2)
    assert server.stdio.manage("list").count("asleep") == 6
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda number: server.stdio.ok("x", session=number), range(8))) == list("01234567")


def test_with_one_seat_sessions_of_every_kind_take_turns(serve, store):
    server = serve("--streamable", "--port=0", "--max-sessions=1", "--token=a", "--token=b", *store.flags)
    first, second = (server.connect("stateless", token=token) for token in "ab")
    handle = first.ok("x = 41").handle
    copy = first.manage("fork", session=handle).handle
    second.ok("x = 1", session="named")
    assert "42" in second.call("run_code", code="6 * 7")
    connection = server.connect("streamable", token="b").initialize()
    for _ in range(2):
        connection.ok("1")
    assert "no room for another session" in first.run("x", session=handle)
    connection.close()
    assert (first.ok("x", session=handle), first.ok("x", session=copy)) == ("41", "41")


def test_a_newcomer_is_refused_while_all_are_at_work_and_leaves_no_trace(desktop, store, tmp_path):
    client = desktop("--max-sessions=1").stdio
    call = start_waiting(client)
    assert "no room for another session: the limit is 1" in client.run("1", session="late")
    eventually(lambda: list(store.records()) == ["0"])
    (tmp_path / "data").mkdir()
    (tmp_path / "data/go").touch()
    assert (client.reply(call), client.ok("1", session="late")) == ("'finished'", "1")


def test_old_sessions_and_what_only_they_needed_are_swept_away(desktop, store):
    first = desktop()
    first.stdio.ok("import six", session="old")
    first.stdio.ok("x = 41", session="recent")
    first.end_input()
    long_ago = time.time() - 31 * 24 * 3600
    for file in store.record_files():
        if (record := json.loads(file.read_bytes()))["name"] == "old":
            file.write_text(json.dumps(record | {"used": int(long_ago * 1000)}))
    (stranger := store.path / "shared/notes.txt").write_text("not ours")
    for file in store.path.rglob("*"):
        os.utime(file, (long_ago, long_ago))

    assert sorted(store.records()) == ["old", "recent"] and list(store.path.glob("data/*/wheels/*"))

    # Each record has its own expiry, whatever this server's is.
    client = desktop("--keep=0").stdio
    eventually(lambda: not list(store.path.glob("data/*/wheels/*")))
    assert (list(store.records()), stranger.exists()) == (["recent"], True)
    assert client.ok("x + 1", session="recent") == "42"
