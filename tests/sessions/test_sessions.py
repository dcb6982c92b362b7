"""Which session a call reaches, and how long that session lives."""

import time

import pytest
from harness import Stateless, eventually

HTTP = ["--streamable", "--sse", "--port", "0"]
WHO = "globals().get('who')"


def test_the_default_session_is_also_called_0(any_client):
    any_client.ok("who = 'default'")
    for name in [0, "0", 0.0, None, "", "null"]:
        assert any_client.ok("who", session=name) == "'default'"


def test_names_and_numbers_are_separate_sessions(client):
    for name in ["a", 1]:
        client.ok(f"who = {name!r}", session=name)
    assert [client.ok(f"print({WHO})", session=name) for name in ["a", "1", None]] == ["a\n", "1\n", "None\n"]


@pytest.mark.parametrize("kind", ["sse", "streamable"])
@pytest.mark.parametrize("session", [None, "shared-name"])
def test_two_clients_share_no_variables_or_files(server, kind, session):
    first, second = (server.connect(kind).initialize() for _ in range(2))
    look = f"import os; print({WHO}, os.path.exists('note'), os.path.exists('/tmp/note'))"
    first.ok("who = 1; open('note', 'w').close(); open('/tmp/note', 'w').close()", session=session)
    assert second.ok(look, session=session) == "None False False\n"
    assert first.ok(look, session=session) == "1 True True\n"


@pytest.mark.parametrize("flags", [[], ["--no-fork"]])
def test_new_sessions_have_their_own_randomness(serve, flags):
    client = serve(*flags).stdio
    draws = "import random, secrets, tempfile, uuid\n"
    draws += "print(random.random(), uuid.uuid4(), secrets.token_hex(), tempfile.mktemp(), random.Random().random())"
    seen = [value for name in "abc" for value in client.ok(draws, session=name).split()]
    assert len(set(seen)) == 15


def test_a_request_with_no_connection_gets_a_handle(server):
    client = Stateless(server.port)
    first, second = client.ok("who = 1"), client.ok(f"print({WHO})")
    assert second.startswith("None\n")
    assert first.handle != second.handle
    assert client.ok("who", session=first.handle) == "1"


def test_a_name_with_no_connection_is_the_owners(server, client):
    Stateless(server.port).ok("who = 'owner'", session="desk")
    assert Stateless(server.port).ok("who", session="desk") == "'owner'"
    assert client.ok(f"print({WHO})", session="desk") == "None\n"


@pytest.mark.parametrize("kind", ["sse", "streamable"])
def test_a_connections_sessions_end_with_it_and_handles_outlive_it(serve, kind):
    server = serve(*HTTP, "--no-checkpoints")
    client = server.connect(kind).initialize()
    handle = client.ok("who = 'kept'", session="new").handle
    client.ok("1")
    client.ok("1", session="named")
    ours = [server.worker_of(client), server.worker_of(client, session="named")]
    client.close()
    eventually(lambda: not any(worker.is_running() for worker in ours))
    assert Stateless(server.port).ok("who", session=handle) == "'kept'"


def test_an_unknown_handle_is_an_error_not_a_new_session(client):
    handle = client.ok("1", session="new").handle
    assert not client.manage("close", session=handle).is_error
    for gone in [handle, handle[:-3]]:
        reply = client.run("1", session=gone)
        assert reply.is_error
        assert "no session has that handle" in reply


def test_calls_on_one_session_run_in_order(serve):
    client = serve().stdio
    client.start_call("run_python", code="import time; time.sleep(0.2); seen = []")
    calls = [client.start_call("run_python", code=f"seen.append({n})") for n in range(30)]
    listing = client.start_call("run_python", code="seen")
    assert not any(client.reply(call).is_error for call in calls)
    assert client.reply(listing) == str(list(range(30)))


def test_a_busy_session_does_not_hold_up_another(any_client):
    busy = any_client.start_call("run_python", code="while True: pass", timeout_ms=200_000)
    eventually(lambda: "0: running" in any_client.manage("list"))
    assert any_client.ok("6 * 7", session="other") == "42"
    assert any_client.inbox[busy].empty()
    any_client.manage("interrupt")
    assert any_client.reply(busy).is_error
    any_client.manage("close", session="other")


def test_many_clients_at_once(server):
    clients = [server.connect(kind).initialize() for kind in ["sse", "streamable"] * 15]
    calls = [client.start_call("run_python", code=f"who = {n}") for n, client in enumerate(clients)]
    assert not any(client.reply(call).is_error for client, call in zip(clients, calls, strict=True))
    assert [client.ok("who") for client in clients] == [str(n) for n in range(30)]
    for client in clients:
        client.close()


def test_list_reset_and_close(client):
    assert client.manage("list") == "No sessions."
    client.ok("who = 1; open('f', 'w').close()", session="a")
    client.ok("who = 2", session="b")
    assert [line.split(":")[0] for line in client.manage("list").splitlines()] == ["a", "b"]
    client.manage("reset", session="a")
    assert client.ok(f"import os; {WHO}, os.listdir()", session="a") == "(None, [])"
    client.manage("close", session="a")
    assert client.manage("list").startswith("b: idle")
    assert client.ok("who", session="b") == "2"
    assert "no session named" in client.manage("close", session="a")


@pytest.mark.parametrize("action", ["reset", "close"])
def test_reset_and_close_end_a_running_call(client, action):
    busy = client.start_call("run_python", code="who = 1; sum(range(10**12))", timeout_ms=600_000)
    eventually(lambda: "running" in client.manage("list"))
    assert not client.manage(action).is_error
    assert "before this call ended" in client.reply(busy)
    assert client.ok(f"print({WHO})") == "None\n"


def test_without_tokens_list_shows_only_the_handle_given(server):
    client = Stateless(server.port)
    mine, theirs = client.ok("1").handle, client.ok("1").handle
    assert "pyh_" not in client.manage("list")
    listing = client.manage("list", session=mine)
    assert mine in listing
    assert theirs not in listing


def test_an_unclaimed_handle_makes_room_and_a_used_one_does_not(serve):
    client = Stateless(serve(*HTTP, "--max-sessions", "2").port)
    used, unclaimed = client.ok("who = 1").handle, client.ok("1").handle
    client.ok("who", session=used)
    client.ok("1", session="named")
    assert client.run("1", session=unclaimed).is_error
    refusal = client.run("1")
    assert refusal.is_error
    assert "--max-sessions" in refusal
    assert client.ok("who", session=used) == "1"


def test_idle_sessions_expire_and_say_so(serve):
    server = serve("--idle-timeout", "1")
    client = server.stdio
    client.ok("who = 'default'")
    client.ok("who = 'named'", session="named")
    handle = client.ok("1", session="new").handle
    assert client.ok("import time; time.sleep(2); 'busy is not idle'", session="slow") == "'busy is not idle'"
    eventually(lambda: len(client.manage("list").splitlines()) == 1)
    time.sleep(0.5)
    assert "expired" in client.run("1", session=handle)
    reply = client.ok(f"print({WHO})", session="named")
    assert reply.startswith("None\n")
    assert "state is lost" in reply
    assert client.ok("who") == "'default'"
