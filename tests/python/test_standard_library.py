"""The parts of the standard library that Pyodide lacks or has from musl give what native CPython gives."""

import dbm.dumb
import shelve
import sqlite3
import time

import pytest
from harness import command
from harness.native import differences

STRFTIME = """
import itertools, os, time
os.environ["TZ"] = "America/St_Johns"; time.tzset()
codes = "aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyYZ%"
formats = ["%" + "".join(parts) for parts in itertools.product(["", *"-_0^#"], ["", "1", "12"], codes)]
formats += [f"%{modifier}{code}" for modifier in "EO" for code in "cCdeHImMSuUVwWxXyY"]
formats += ["%z", "%Q", "100%", "", "é %l 東%n%P 🐍", "%-d/%-m %k|%e"]
moments = [time.localtime(seconds) for seconds in (0, 1_609_502_400, 1_719_000_000, 1_735_560_000, 10**9)]
moments += [time.gmtime(86_400 * 365), (2024, 2, 29, 0, 5, 9, 3, 60, 0)]
result = {f"{format} of {moment[:]}": time.strftime(format, moment) for format in formats for moment in moments}
"""

ZONES = """
import datetime, os, random, sqlite3, time
rng, result = random.Random(3), {}
changes = [1_711_846_799, 1_711_846_800, 1_729_990_799, 1_729_990_800]
for zone in "UTC Asia/Tokyo Europe/Paris Australia/Lord_Howe :Asia/Kolkata JST-9 AAA3BBB,M3.2.0,M11.1.0".split():
    os.environ["TZ"] = zone; time.tzset()
    result[zone] = [time.timezone, time.altzone, time.daylight, time.tzname]
    for seconds in [*changes, *rng.sample(range(10**9, 2 * 10**9), 60)]:
        local, naive = time.localtime(seconds), datetime.datetime.fromtimestamp(seconds)
        sql = sqlite3.connect(":memory:").execute("select datetime(?, 'unixepoch', 'localtime')", [seconds]).fetchone()
        result[f"{zone} {seconds}"] = [
            *local, local.tm_zone, local.tm_gmtoff, time.mktime(local), time.ctime(seconds), sql,
            str(naive), naive.fold, naive.timestamp(), str(naive.astimezone()), naive.astimezone().tzname(),
            time.mktime((*local[:3], 12, 90, 0, 0, 0, -1)),
        ]
"""

DIGESTS = """
import array, hashlib, hmac, io
result = {}
names = "ripemd160 RIPEMD160 sha512_224 sha512_256 SHA512-256 sm3"
names += " SHA-256 SHA3-256 sha1 md5 sha224 sha384 sha512 blake2b"
for name in names.split():
    first = hashlib.new(name, b"pear", usedforsecurity=False)
    second = first.copy()
    for data in (b"", bytearray(b"x" * 3_000_001), memoryview(b"abc"), array.array("h", [1, 2])):
        second.update(data)
    result[name] = [
        first.name, first.digest_size, first.block_size, first.hexdigest(), second.digest().hex(),
        hmac.new(b"k" * 200, b"text", name).hexdigest(), hmac.digest(b"k", b"text", name).hex(),
        hashlib.file_digest(io.BytesIO(b"file"), name).hexdigest(),
        hashlib.pbkdf2_hmac(name, b"p" * 200, b"salt", 7, dklen=100).hex(),
        hashlib.pbkdf2_hmac(name, b"", b"", 1).hex(),
    ]
derivations = "pbkdf2_hmac('sha1', b'', b'', 0)", "pbkdf2_hmac('sha1', '', b'', 1)"
for wrong in ("new('sha7')", "new('sm3', 'text')", "new(3)", *derivations):
    try: eval(f"hashlib.{wrong}")
    except (TypeError, ValueError) as error: result[wrong] = isinstance(error, TypeError)
"""


@pytest.mark.parametrize("code", [STRFTIME, ZONES, DIGESTS], ids=["strftime", "zones", "digests"])
def test_the_results_are_native_cpythons(client, code):
    assert differences(client, code) == {}


def test_glibcs_codes_reach_datetime_and_pandas(client):
    code = """
import datetime, pandas as pd
print(datetime.time(15, 7).strftime("%-l%P"), f"{datetime.date(2024, 5, 6):%^b %-d}", end=" ")
print(datetime.date(5, 1, 1).strftime("%Y %P"))
print(pd.Timestamp("2024-05-06 15:07").strftime("%k%P"), pd.Period("2024-05-06 15:07").strftime("%^b %k%P"))"""
    assert client.ok(code, timeout_ms=200_000) == "3pm MAY 6 0005 am\n15pm MAY 15pm\n"


def test_the_servers_zone_is_local_time(serve):
    code = "import datetime, os, time; print(datetime.datetime.fromtimestamp(0), time.tzname[0], os.environ.get('TZ'))"
    client = serve("--timezone", "asia/tokyo", "--terminal", "host").stdio.initialize()
    assert client.ok(code) == "1970-01-01 09:00:00 JST Asia/Tokyo\n"
    assert client.ok("!date -d @0 +%H") == "09\n"
    assert command("run", "-c", code, env={"TZ": "Asia/Tokyo"}).stdout == "1970-01-01 09:00:00 JST Asia/Tokyo\n"
    assert command("run", "-c", code, env={"TZ": "Etc/UTC"}).stdout == "1970-01-01 00:00:00 UTC None\n"


def test_an_unknown_zone_is_named(client):
    refused = command("--timezone", "Mars/Olympus")
    assert refused.returncode == 2 and "Mars/Olympus" in refused.stderr and "Europe/Paris" in refused.stderr
    reply = client.ok("import os, time; os.environ['TZ'] = 'Mars/Olympus'; time.tzset(); time.timezone")
    assert reply.startswith("0\n[TZ=Mars/Olympus is no known time zone")


def test_the_wall_clock_is_the_hosts(client):
    before = time.time()
    assert before <= float(client.ok("import time; time.time()")) <= time.time()


def test_processor_clocks_count_work_and_not_waiting(client):
    code = """
import os, resource, threading, time
def work(clock):
    end = clock() + 0.2
    while clock() < end: pass
clocks = [time.process_time, time.thread_time, lambda: os.times().user, lambda: resource.getrusage(0).ru_utime]
def spent(action):
    before = [clock() for clock in clocks]
    action()
    return [clock() - start >= 0.19 for clock, start in zip(clocks, before)]
work(time.process_time)
thread = threading.Thread(target=work, args=[time.thread_time])
print(spent(lambda: time.sleep(0.3)), spent(lambda: work(time.process_time)), end=" ")
print(spent(lambda: thread.start() or thread.join()))"""
    assert client.ok(code) == "[False, False, False, False] [True, True, True, True] [True, False, True, True]\n"


def test_processor_time_does_not_go_back_after_a_rollback(client):
    client.ok("import os, time; sum(range(10**7)); earlier = time.process_time()")
    assert client.run("os._exit(1)").is_error
    assert client.ok("time.process_time() >= earlier") == "True"


def test_replaced_functions_are_no_methods_and_can_be_pickled(client):
    code = """
import pickle, time
class Timer:
    clock, pause, format = time.process_time, time.sleep, time.strftime
Timer().clock() > 0, Timer().pause(0), Timer().format("%%"), pickle.loads(pickle.dumps(time.sleep)) is time.sleep"""
    assert client.ok(code) == "(True, None, '%', True)"


def test_a_locale_is_refused_unless_it_is_in_force(client):
    client.ok("import locale, os; saved = locale.setlocale(locale.LC_ALL)")
    for wrong in (
        "LC_ALL, 'en_US.UTF-8'",
        "LC_NUMERIC, ('de_DE', 'UTF-8')",
        "LC_COLLATE, 'sv_SE'",
        "LC_CTYPE, 'de_DE'",
    ):
        reply = client.run(f"locale.setlocale(locale.{wrong})")
        assert "locale.Error: unsupported locale setting" in reply and "babel" in reply
    for right in ("LC_ALL, ''", "LC_ALL, 'C'", "LC_TIME, 'C.UTF-8'", "LC_CTYPE, 'en_US.UTF-8'", "LC_ALL, saved"):
        client.ok(f"locale.setlocale(locale.{right})")
    assert client.run("os.environ['LANG'] = 'fr_FR.UTF-8'; locale.setlocale(locale.LC_ALL, '')").is_error


def test_resource_tells_the_real_limits_and_sets_none(serve):
    client = serve("--max-memory", "256MiB").stdio.initialize()
    code = """
from resource import *
before = getrusage(RUSAGE_SELF).ru_maxrss
block = bytearray(100 << 20)
setrlimit(RLIMIT_NOFILE, getrlimit(RLIMIT_NOFILE))
getrusage(RUSAGE_SELF).ru_maxrss - before > 90 << 10, getrlimit(RLIMIT_AS)[0] >> 20, getrlimit(RLIMIT_STACK)[0] > 0"""
    assert client.ok(code) == "(True, 256, True)"
    assert "ValueError: not allowed to raise" in client.run("setrlimit(RLIMIT_AS, (-1, -1))")
    assert "would not be enforced" in client.run("setrlimit(RLIMIT_CPU, (1, 1))")


def test_dbms_files_pass_both_ways(serve, tmp_path):
    with shelve.Shelf(dbm.dumb.open(str(tmp_path / "dumb"))) as shelf:
        shelf.update({"é": [1], "gone": 2})
    # As CPython 3.13 and later write it.
    database = sqlite3.connect(tmp_path / "lite", isolation_level=None)
    database.execute("PRAGMA journal_mode = wal")
    database.execute("CREATE TABLE Dict (key BLOB UNIQUE NOT NULL, value BLOB NOT NULL)")
    database.execute("INSERT INTO Dict VALUES (?, ?)", (b"k", b"v"))
    database.close()
    (tmp_path / "gnu").write_bytes(bytes.fromhex("cf9a5713") + bytes(60))

    client = serve("--data-dir", tmp_path).stdio.initialize()
    code = """
import dbm, os, shelve
os.chdir("/mnt/data")
with shelve.open("dumb", writeback=True) as shelf:
    shelf["é"].append("x" * 600); del shelf["gone"]; shelf["new"] = 3
with dbm.open("lite") as db: print(dict(db), db.get("no"), "k" in db)
with dbm.open("lite", "w") as db: db["more"] = "é"; del db["k"]
print([dbm.whichdb(name) for name in ("dumb", "lite", "gnu", "none")])"""
    assert client.ok(code).startswith("{b'k': b'v'} None True\n['dbm.dumb', 'dbm.sqlite3', 'dbm.gnu', None]\n")
    with shelve.open(str(tmp_path / "dumb"), "r") as shelf:
        assert dict(shelf) == {"é": [1, "x" * 600], "new": 3}
    database = sqlite3.connect(tmp_path / "lite")
    assert database.execute("SELECT * FROM Dict").fetchall() == [(b"more", "é".encode())]
    database.close()
    assert "db type is dbm.gnu" in client.run("dbm.open('gnu')")
    assert "doesn't exist" in client.run("dbm.open('none')")
    assert "readonly" in client.run("dbm.open('lite')['a'] = 'b'")


def test_naming_this_machine_needs_no_network(client):
    code = """
import email.utils, socket, uuid
uuid.uuid1().version, "@" in email.utils.make_msgid(), socket.gethostbyname(socket.gethostname())"""
    assert client.ok(code) == "(1, True, '127.0.0.1')"


def test_run_sync_waits_for_any_awaitable_from_anywhere(client):
    code = """
import asyncio, js
from pyodide.ffi import run_sync
async def nested(): return run_sync(asyncio.sleep(0.01, 1))
task = asyncio.ensure_future(asyncio.sleep(0.05, 4))
print(await nested(), run_sync(js.Promise.resolve(2)), await asyncio.to_thread(run_sync, asyncio.sleep(0, 3)))
print(await asyncio.to_thread(run_sync, task))"""
    assert client.ok(code) == "1 2 3\n4\n"
    assert "keeps its state" in client.run("run_sync(asyncio.sleep(99))", timeout_ms=200)
