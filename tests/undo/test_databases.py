"""An SQLite database goes back as one unit, under a lock, while programs on the host use it."""

import contextlib
import sqlite3

import pytest

OPEN = "import os, sqlite3; db = sqlite3.connect('/mnt/data/shop.db')\n"
CHANGE = "db.execute('update t set n = n + 1'); db.execute('insert into t select * from t'); db.commit()\n"
ORIGINAL, CHANGED = (2000, 2000), (4000, 8000)


@pytest.fixture(params=["delete", "wal"])
def mode(request):
    return request.param


@pytest.fixture
def connect(data, mode):
    """Makes the database, and opens connections to it on the host."""
    with contextlib.closing(sqlite3.connect(data / "shop.db")) as db:
        db.execute(f"pragma journal_mode = {mode}")
        db.executescript("create table t (n, padding); create index i on t (padding)")
        db.executemany("insert into t values (1, ?)", [(f"{n:0200}",) for n in range(2000)])
        db.commit()
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(sqlite3.connect(data / "shop.db", isolation_level=None)))


def totals(db):
    assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
    return db.execute("select count(*), sum(n) from t").fetchone()


def test_a_connected_program_sees_a_sound_database_after_an_undo_and_a_redo(client, connect):
    client.ok(OPEN + CHANGE + "db.close()")
    host, other = connect(), connect()
    assert totals(host) == totals(other) == CHANGED
    for action, expected in [("undo", ORIGINAL), ("redo", CHANGED), ("undo", ORIGINAL)]:
        reply = client.manage(action)
        assert not reply.is_error, reply
        assert totals(host) == totals(other) == expected
    host.execute("update t set n = 3")
    assert totals(host) == totals(connect()) == (2000, 6000)


def test_two_connected_programs_do_not_keep_a_schema_that_was_undone(client, connect):
    client.ok(OPEN + "db.execute('create table undone (a)'); db.close()")
    first, second = connect(), connect()
    assert first.execute("select * from undone").fetchall() == second.execute("select * from undone").fetchall() == []
    assert not client.manage("undo").is_error
    first.execute("create table other (b)")
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        second.execute("insert into undone values (1)")
    assert totals(second) == ORIGINAL


def test_the_sessions_own_connection_goes_back_too(client, connect, mode):
    client.ok(OPEN + "db.execute('select count(*) from t').fetchall()")
    client.ok(CHANGE)
    reply = client.manage("undo")
    assert not reply.is_error, reply
    if mode == "wal":
        assert "must be closed and opened again" in reply
        client.ok("db.close()\n" + OPEN)
    assert client.ok("db.execute('select count(*), sum(n) from t').fetchall()").startswith(f"[{ORIGINAL}]")
    client.ok(CHANGE + "db.close()")
    assert totals(connect()) == CHANGED


def test_a_database_in_a_transaction_is_left_alone(client, connect):
    client.ok(OPEN + CHANGE + "db.close()")
    host = connect()
    host.execute("begin")
    assert totals(host) == CHANGED
    reply = client.manage("undo")
    assert reply.is_error and "another connection is using" in reply and totals(host) == CHANGED


def test_a_later_commit_by_another_program_is_kept(client, connect):
    client.ok(OPEN + CHANGE + "db.close()")
    host = connect()
    host.execute("update t set n = 5 where rowid = 1000")
    assert client.manage("undo").is_error
    assert not client.manage("undo", skip_changed=True).is_error
    assert totals(host) == (4000, 8003)


def test_a_call_that_is_killed_in_a_transaction_leaves_the_database_as_it_was(client, connect):
    client.ok(OPEN + "db.execute('pragma cache_size = 1')")
    assert "undone too" in client.run(CHANGE + "db.execute('delete from t where rowid % 2'); os.abort()")
    client.ok("db.close()")
    assert totals(connect()) == ORIGINAL


def test_a_database_that_is_left_locked_is_named(client, connect):
    assert "has left /mnt/data/shop.db locked" in client.run(OPEN + "db.execute('delete from t'); 1 / 0")
    assert "locked" not in client.ok("db.rollback(); db.close()")
    assert totals(connect()) == ORIGINAL
