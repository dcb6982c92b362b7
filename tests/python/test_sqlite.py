"""`sqlite3` is CPython's own module over a current SQLite, with no package source."""

import pytest
from harness.native import differences

CONNECT = "import sqlite3; db = sqlite3.connect(':memory:')\n"
WEEK = "db.execute(\"select strftime('%G-W%V', '2025-03-10')\").fetchone()[0]"
ANSWERS = {
    "select strftime('%G-W%V', '2025-03-10')": "2025-W11",
    "select sum(0.1) from json_each('[0,0,0,0,0,0,0,0,0,0]')": 1.0,
    "select string_agg(value, '' order by value desc) from json_each('[1,2,3]')": "321",
    "select concat('a', 1_000)": "a1000",
    "select median(value) + sqrt(4) from json_each('[1,2,9]')": 4.0,
    "select count(*) from pragma_module_list where name in ('fts3', 'fts4', 'fts5', 'rtree', 'geopoly')": 5,
}

# Each entry uses a routine that `inlined` lists in pyodide-packages/sqlite.toml.
INLINED_ROUTINES = """
import sqlite3
result = {}
db = sqlite3.connect(':memory:')
db.execute('create table t (a)')
cursor = db.execute('insert into t (rowid, a) values (1 << 40, ?)', [None])
result['insert'] = [cursor.lastrowid, cursor.rowcount, db.in_transaction]
result['many'] = db.executemany('insert into t values (?)', [[bytes(5000)]] * 3).rowcount
cursor = db.execute('update t set a = a returning 1'); cursor.fetchall(); db.commit()
result['update'] = [cursor.rowcount, db.total_changes, db.in_transaction]
db.create_function('show', 2, lambda *values: repr(values))
result['values'] = db.execute('select show(1 << 40, 0.5)').fetchone()
result['backup'] = []
db.backup(sqlite3.connect(':memory:'), pages=2, progress=lambda *counts: result['backup'].append(counts))
"""

SHARED_MEMORY = """
import sqlite3
result = {}
for uri in ['file::memory:?cache=shared', 'file:a?mode=memory&cache=shared', 'file:a?mode=memory', 'file::memory:']:
    tables = lambda: sqlite3.connect(uri, uri=True).execute('select name from sqlite_master').fetchall()
    first, second = sqlite3.connect(uri, uri=True), sqlite3.connect(uri, uri=True)
    first.execute('create table t (a)')
    shared = second.execute('select name from sqlite_master').fetchall()
    first.close(); second.close()
    result[uri] = [shared, tables()]
"""


@pytest.fixture
def client(serve):
    return serve().stdio


def test_queries_give_a_current_sqlites_answers(client):
    client.ok(CONNECT)
    for query, answer in ANSWERS.items():
        assert client.ok(f"db.execute({query!r}).fetchone()[0]") == repr(answer)
    assert client.ok("db.execute('select sqlite_version()').fetchone()[0] == sqlite3.sqlite_version") == "True"


@pytest.mark.parametrize("code", [INLINED_ROUTINES, SHARED_MEMORY], ids=["inlined routines", "shared memory"])
def test_the_module_behaves_as_on_a_desktop(client, code):
    assert differences(client, code) == {}


def test_a_database_is_never_mapped(client):
    code = "import sqlite3; sqlite3.connect('db').execute('pragma mmap_size = 1000000').fetchall()"
    assert client.ok(code).startswith("[(0,)]")


def test_a_child_process_has_the_same_sqlite(client):
    program = f"{CONNECT}print({WEEK})"
    code = f"import subprocess, sys; subprocess.check_output([sys.executable, '-c', {program!r}], text=True)"
    assert client.ok(code, timeout_ms=60_000) == repr("2025-W11\n")


@pytest.mark.parametrize("flags", [[], ["--no-fork"]], ids=["forks", "no-fork"])
def test_connections_outlast_a_rollback_and_more_can_be_opened(serve, flags):
    client = serve(*flags).stdio
    shared = "sqlite3.connect('file:a?mode=memory&cache=shared', uri=True)"
    client.ok(f"import sqlite3; db = {shared}; db.execute('create table t as select 7');")
    assert "This call was undone" in client.run("import os; os.abort()")
    assert client.ok(f"{WEEK}, {shared}.execute('select * from t').fetchall()") == "('2025-W11', [(7,)])"


def test_an_undone_import_can_be_repeated(client):
    assert "This call was undone" in client.run("__import__('sqlite3'); __import__('os').abort()")
    assert client.ok(CONNECT + WEEK) == "'2025-W11'"


def test_the_import_leaves_random_unseeded(client):
    """Otherwise every session from a template that imports `sqlite3` would draw the same numbers."""
    client.ok("import sqlite3")
    client.manage("fork", name="copy")
    code = f"{CONNECT}db.execute('select random()').fetchone()"
    assert client.ok(code) != client.ok(code, session="copy")
