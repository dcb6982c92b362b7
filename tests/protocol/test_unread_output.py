"""Output is never lost to a reply that does not show it, and a failed job harms no other."""

import threading

import pytest
from harness import eventually
from harness.folders import start_waiting
from harness.packages import Index

PRINT_LATER = """
import os, threading, time
def speak():
    time.sleep(0.1); print('from a thread', flush=True); open('/mnt/data/spoken', 'w').close()
threading.Thread(target=speak).start()
"""


def cancel(client, number):
    client.notify("notifications/cancelled", requestId=number)


@pytest.mark.parametrize("how", ["notification", "hanging up"])
def test_a_cancelled_get_output_leaves_the_output(serve, how):
    server = serve("--streamable", "--port=0")
    client = server.connect("streamable").initialize()
    client.ok("print('so far', flush=True); import time; time.sleep(99)", background=True)
    eventually(lambda: "running for 1" in client.manage("list"))
    params = {"name": "get_output", "arguments": {"wait_ms": 3000}, "_meta": {"progressToken": 1}}
    number = client.start("tools/call", params)
    connection = client.connection
    eventually(lambda: client.notifications)
    cancel(client, number) if how == "notification" else connection.sock.shutdown(2)
    eventually(lambda: "running for 5" in client.manage("list"))
    assert client.call("get_output").startswith("so far\n")
    assert "so far" not in client.call("get_output")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "note", "content": "x"}),
        ("read_file", {"path": "."}),
        ("read_file", {"path": "missing"}),
        ("pyodide_install-packages", {"package": "six"}),
    ],
)
def test_a_tool_that_shows_no_output_leaves_it(serve, tmp_path, tool, arguments):
    client = serve().stdio
    client.ok(PRINT_LATER)
    eventually((tmp_path / "data/spoken").exists)
    assert "from a thread" not in client.call(tool, **arguments)
    assert client.ok("6 * 7").startswith("from a thread\n")
    assert client.ok("6 * 7") == "42"


def test_a_cancelled_call_leaves_what_came_before_it(serve, tmp_path):
    client = serve().stdio
    client.ok(PRINT_LATER)
    eventually((tmp_path / "data/spoken").exists)
    cancel(client, start_waiting(client))
    eventually(lambda: "idle" in client.manage("list"))
    assert client.ok("6 * 7").startswith("from a thread\n42")


def test_a_fork_that_fails_leaves_the_session_that_has_its_name_by_then(serve):
    client = serve().stdio
    start_waiting(client)
    fork = client.start_call("manage_session", action="fork", name="copy")
    eventually(lambda: "copy" in client.manage("list"))
    closing = client.start_call("manage_session", action="close", session="copy")
    client.ok("x = 41", session="copy")
    assert client.reply(fork).is_error and not client.reply(closing).is_error
    assert client.ok("x + 1", session="copy") == "42"


@pytest.mark.parametrize(
    "calls",
    [
        ["%pip install slow", "while True: pass"],
        ["%pip install slow", "import time; time.sleep(99)"],
        [
            (
                "import threading\nthreading.Thread(target=get_ipython().run_line_magic, args=['pip', "
                "'install slow']).start()\nwhile True: pass"
            )
        ],
    ],
)
def test_an_install_that_nobody_waits_for_does_not_extend_the_time_limit(serve, calls):
    with Index() as index:
        asked, release = threading.Event(), threading.Event()
        index.senders[index.add("slow")] = lambda *_: (asked.set(), release.wait(200))
        client = serve("--index-url", index.url).stdio
        for code in calls[:-1]:
            installing = client.start_call("run_python", code=code)
            assert asked.wait(100)
            client.manage("interrupt")
            assert "Interrupted" in client.reply(installing)
        # The download is still in progress when this returns.
        assert "Timed out" in client.run(calls[-1], timeout_ms=1000)
        assert index.requests.count("/files/slow-1.0-py3-none-any.whl") <= 1
        release.set()
