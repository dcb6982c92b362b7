"""Background calls, progress, code left running, and the limits on calls."""

import psutil
import pytest
from harness import Reply, Stateless, eventually

HTTP = ["--streamable", "--port", "0"]


def test_a_background_call_outlasts_the_time_limit_and_is_read_in_pieces(serve):
    client = serve("--timeout", "500").stdio
    # `print` writes a text and its newline separately, and get_output could come between the two.
    code = "import sys, time\ntry: sys.stdout.write('one\\n'); time.sleep(999)\nexcept KeyboardInterrupt: print('two')"
    assert "get_output" in client.ok(code, background=True)
    eventually(lambda: client.call("get_output").startswith("one\n"))
    assert client.call("get_output", wait_ms=1000).startswith("[The background call has not ended")
    assert client.manage("interrupt").startswith("Interrupted")
    assert client.call("get_output").startswith("two\n[Interrupted.")
    assert "No background call" in client.call("get_output")


def test_get_output_waits_for_the_end(client):
    client.ok("import time; time.sleep(0.3); print('one')", background=True)
    client.ok("1/0", background="true")
    reply = client.call("get_output", wait_ms="200000")
    assert reply.startswith("one\n")
    assert "ZeroDivisionError" in reply
    assert reply.is_error


def test_max_timeout_bounds_background_calls_and_timeout_ms(serve):
    client = serve("--max-timeout", "300").stdio
    reply = client.run("while True: pass", timeout_ms=10**9)
    assert "Timed out after 300 ms" in reply
    assert "--max-timeout" in reply
    client.ok("while True: pass", background=True)
    assert "Timed out after 300 ms" in eventually(lambda: (r := client.call("get_output", wait_ms=300)).is_error and r)


def test_queueing_does_not_count_against_the_time_limit(client):
    client.ok("import time; time.sleep(2)", background=True)
    assert client.ok("import time; time.sleep(2.5); 6 * 7", timeout_ms=4000) == "42"


def test_progress_is_reported_during_a_long_call(any_client):
    arguments = {"code": "import time; time.sleep(2.5)"}
    any_client.rpc("tools/call", {"name": "run_python", "arguments": arguments, "_meta": {"progressToken": "p"}})
    progress = [n["params"] for n in any_client.notifications if n["params"]["progressToken"] == "p"]
    assert [(p["progressToken"], p["progress"]) for p in progress[:2]] == [("p", 1), ("p", 2)]


@pytest.mark.subset(keep=lambda transport: transport == "streamable")
def test_progress_carries_each_new_line_once_and_the_reply_still_has_all(any_client):
    code = "import sys, time\nfor n in 0, 1, 2: print('line', n); sys.stderr.write(f'{n}\\r'); time.sleep(1.3)"
    call = {"name": "run_python", "arguments": {"code": code}, "_meta": {"progressToken": "lines"}}
    reply = Reply(any_client.rpc("tools/call", call))
    messages = [n["params"]["message"] for n in any_client.notifications if n["params"]["progressToken"] == "lines"]
    lines = [line for message in messages for line in message.splitlines()[1:]]
    assert [line for line in lines if "line" in line] == ["line 0", "line 1", "line 2"]
    assert lines[-1] == "2"
    assert reply.startswith("line 0\nline 1\nline 2\n")


def test_progress_is_bounded_in_a_flood(client):
    code = "import time; end = time.time() + 2.5\nwhile time.time() < end: print('x' * 999)"
    client.rpc("tools/call", {"name": "run_python", "arguments": {"code": code}, "_meta": {"progressToken": 1}})
    assert 1 <= len(client.notifications) < 30
    assert 900 < max(len(it["params"]["message"]) for it in client.notifications) < 1100


def test_a_client_that_wants_json_gets_no_progress(server):
    client, arguments = Stateless(server.port), {"code": "import time; time.sleep(1.5)"}
    client.rpc("tools/call", {"name": "run_python", "arguments": arguments, "_meta": {"progressToken": "p"}})
    assert client.notifications == []


def test_tasks_go_on_between_calls(client):
    client.ok(
        "import asyncio\nasync def later():\n    await asyncio.sleep(0.2); print(end='late\\n')\n"
        "asyncio.create_task(later());"
    )
    eventually(lambda: client.call("get_output").startswith("late\n"))


@pytest.mark.parametrize(
    "spinner",
    [
        "import asyncio\nasync def spin():\n    while True: pass\nasyncio.create_task(spin());",
        "import asyncio\nasync def spin():\n    while True: await asyncio.sleep(0)\nasyncio.create_task(spin());",
        "import asyncio; asyncio.get_event_loop().call_soon(sum, range(10**12));",
        "import threading\ndef spin():\n    while True: pass\nthreading.Timer(0.2, spin).start()",
        "import js; js.eval('setTimeout(() => { for (;;); }, 100)');",
    ],
    ids=["task", "polite task", "C loop", "thread", "JavaScript"],
)
def test_code_left_running_is_paused_and_the_session_goes_on(serve, spinner):
    server = serve("--timeout", "1000")
    server.stdio.ok(f"x = 41\n{spinner}", timeout_ms=60_000)
    eventually(lambda: "was paused" in server.stdio.call("get_output"))
    eventually(lambda: all(child.status() != psutil.STATUS_RUNNING for child in server.children()))
    assert server.stdio.ok("x + 1", timeout_ms=60_000).splitlines().count("42") == 1


def test_queued_calls_are_bounded_for_each_owner(serve):
    port = serve(*HTTP, "--max-queued", "2", "--token", "a", "--token", "b").port
    first, second = Stateless(port, "a"), Stateless(port, "b")
    sleep = {"code": "import time; time.sleep(999)", "session": "s", "background": True}
    assert [first.run(**sleep).is_error for _ in range(4)] == [False, False, False, True]
    assert "--max-queued" in first.run(**sleep)
    assert not any(second.run(**sleep).is_error for _ in range(3))
    first.manage("reset", session="s")
    assert first.ok("1", session="s") == "1"


def test_the_rate_is_bounded_for_each_owner(serve):
    port = serve(*HTTP, "--max-rate", "1", "--token", "a", "--token", "b").port
    first, second = Stateless(port, "a"), Stateless(port, "b")
    replies = [first.manage("list") for _ in range(40)]
    assert not any(reply.is_error for reply in replies[:10])
    assert any("--max-rate" in reply for reply in replies)
    assert not second.manage("list").is_error
    eventually(lambda: not first.manage("list").is_error)


def test_sessions_are_bounded_for_each_owner(serve):
    port = serve(*HTTP, "--max-owner-sessions", "1", "--token", "a", "--token", "b").port
    first, second = Stateless(port, "a"), Stateless(port, "b")
    first.ok("1", session="one")
    assert "--max-owner-sessions" in first.run("1", session="two")
    assert second.ok("1", session="two") == "1"
