"""An interpreter that is saved and restored goes on as it was. Under --no-fork, each rollback and fork is one."""

import json

import pytest
from harness import Server
from harness.packages import wheel

UNDONE = "This call was undone"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data):
    flags = ["--no-fork", "--streamable", "--port", "0", "--timeout", "200000", "--data-dir", data]
    with Server(*flags, cwd=data) as server:
        yield server


def restore(client):
    reply = client.run("__import__('os').abort()")
    assert UNDONE in reply
    return reply


def across_restores(client, before, after):
    """What `after` gives in an image that was made from a restored one."""
    client.ok(before)
    restore(client)
    client.ok("pass")
    restore(client)
    return client.ok(after, timeout_ms=60_000)


def test_native_libraries_and_our_own_functions_come_back_and_more_can_be_added(client):
    client.ok("""pass
import ctypes, numpy as np, scipy.linalg
matrix = np.array([[4.0, 1], [2, 3]])
factors = scipy.linalg.lu_factor(matrix)
freed = ctypes.CFUNCTYPE(None)(print)
callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda x: x + 1)
del freed; import gc; gc.collect()
import scipy.signal; positions = scipy.signal.find_peaks([0, 1, 0])[0] << 30""")
    for new_import, result in [
        ("import lxml.etree; lxml.etree.fromstring('<new/>').tag", "'new'"),
        ("import regex; regex.findall(r'\\p{Lu}', 'aBc')", "['B']"),
    ]:
        restore(client)
        solve = "scipy.linalg.lu_solve(factors, [5, 5]).round(9).tolist(), "
        solve += "scipy.linalg.eigvals(matrix).real.round(9).tolist()"
        assert client.ok(solve) == "([1.0, 1.0], [5.0, 2.0])"
        assert client.ok("other = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7); callback(41), other()") == "(42, 7)"
        assert client.ok("str(positions.dtype), (positions * positions).tolist()") == f"('int32', [{2**60}])"
        assert "divide by zero" in client.ok("np.log10(np.zeros(1))")
        assert "Singular matrix" in client.run("np.linalg.inv(np.zeros((2, 2)))")
        assert client.ok(new_import) == result
    restore(client)
    assert client.ok("lxml.etree.fromstring('<a/>').tag, regex.escape('.'), other()") == "('a', '\\\\.', 7)"


def test_a_library_comes_back_though_its_file_is_gone_and_so_do_failed_loads(client):
    before = """import ctypes, os, shutil, regex._regex as compiled
shutil.copy(compiled.__file__, 'copy.so'); open('bad.so', 'wb').write(b'not WebAssembly')
for path in ['./bad.so', 'missing.so']:
    try: ctypes.CDLL(path)
    except OSError: pass
library = ctypes.CDLL('./copy.so'); os.remove('copy.so')
address = lambda: ctypes.cast(library['PyInit__regex'], ctypes.c_void_p).value
first = address()"""
    assert across_restores(client, before, "import kiwisolver; address() == first") == "True"


def test_files_and_descriptors_come_back(client):
    before = """import os, sqlite3, tempfile
os.makedirs('a/b'); os.chdir('a'); os.symlink('b', 'link')
open('b/big', 'wb').write(bytes(range(256)) * 999 + bytes(2**18))
os.chmod('b/big', 0o640); os.utime('b/big', (1e9, 1e9)); stat = os.stat('b/big')
reader = open('link/big', 'rb', buffering=0); reader.seek(7); twin = os.dup(reader.fileno())
unnamed = tempfile.TemporaryFile(); unnamed.write(b'kept'); unnamed.flush()
out, into = os.pipe(); os.write(into, b'piped'); os.read(out, 1)
db = sqlite3.connect('db'); db.execute('create table t as select 1'); db.execute('insert into t values (2)')
listing = os.scandir('.'); seen = [next(listing).name]"""
    after = """db.commit(); unnamed.seek(0); os.write(into, b'!')
print(os.getcwd(), os.stat('b/big') == stat, reader.read(1), os.read(twin, 1), unnamed.read(), os.read(out, 9))
print(db.execute('select count(*) from t').fetchone(), sorted(seen + [entry.name for entry in listing])[:2])
print(open('b/big', 'rb').read() == bytes(range(256)) * 999 + bytes(2**18), os.listdir('/mnt'), len(os.urandom(3)))"""
    assert across_restores(client, before, after).splitlines()[:3] == [
        "/home/pyodide/a True b'\\x07' b'\\x08' b'kept' b'iped!'",
        "(2,) ['b', 'db']",
        "True ['data'] 3",
    ]


def test_a_file_on_a_mount_stays_open_though_an_undone_call_closed_it(client, data):
    client.ok("import os; os.chdir('/mnt/data'); log = open('log', 'w'); log.write('one '); log.flush()")
    assert UNDONE in client.run("log.close(); os.abort()")
    client.ok("log.write('two'); log.close(); assert os.path.exists('log')")
    assert (data / "log").read_text() == "one two"


def test_installed_and_changed_packages_come_back(client):
    filename, content = wheel("mine", files={"mine/later.py": "VALUE = 42"})
    before = f"open({filename!r}, 'wb').write({content!r})\n%pip install {filename} six\n"
    before += "import importlib.util; open(importlib.util.find_spec('six').origin, 'a').write('\\nMARK = 1')"
    assert across_restores(client, before, "import mine.later, six; mine.later.VALUE, six.MARK") == "(42, 1)"


def test_the_interpreters_settings_come_back(client):
    before = """import decimal, os, random, sys, time
random.seed(7); random.random(); decimal.getcontext().prec = 3; sys.setrecursionlimit(345)
os.environ['TZ'] = 'Asia/Tokyo'; time.tzset()
calls = []; sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name))
state = lambda: (list(sys.path), list(sys.meta_path), dict(os.environ), sys.excepthook)
first, clocks = state(), (time.monotonic(), time.process_time(), time.thread_time())
def profiled(): pass"""
    after = """profiled(); sys.setprofile(None)
print(random.random(), decimal.Decimal(1) / 3, sys.getrecursionlimit(), time.strftime('%H %Z', time.localtime(0)))
now = time.monotonic(), time.process_time(), time.thread_time()
print('profiled' in calls, state() == first, [*map(float.__lt__, clocks, now)])"""
    assert across_restores(client, before, after).splitlines() == [
        "0.15084917392450192 0.333 345 09 JST",
        "True True [True, True, True]",
    ]


def test_an_alarm_and_an_old_traceback_come_back(client):
    before = "import signal, time, traceback\ntry: 1 / 0\nexcept Exception as error: old = error\n"
    before += "rung = []; signal.signal(signal.SIGALRM, lambda *_: rung.append(1)); signal.alarm(3)"
    after = "while not rung: time.sleep(0.05)\nrung, len(traceback.extract_stack(old.__traceback__.tb_frame)) > 0"
    assert across_restores(client, before, after) == "([1], True)"


def test_references_into_javascript_come_back_by_name_or_raise(client):
    before = (
        "import js, pyodide_js; from js import Math; floor = Math.floor; made = js.Array.of(1, 2); text = js.String(5)"
    )
    assert (
        across_restores(client, before, "floor(1.5), Math.abs(-2), text, pyodide_js.runPython('6 * 7')")
        == "(1, 2, '5', 42)"
    )
    assert "lost when the session was restored" in client.run("made.length")
    assert client.ok("del made; js.Array.of(3).length") == "1"


def test_idle_pools_get_new_threads_without_a_word(client):
    client.ok("""import asyncio, concurrent.futures, multiprocessing
pool, processes = concurrent.futures.ThreadPoolExecutor(2), multiprocessing.Pool(2)
use = lambda: (list(pool.map(abs, [-1, -2, -3])), processes.map(abs, [-4]), asyncio.run(asyncio.to_thread(abs, -5)))
use(), await asyncio.to_thread(abs, 0)""")
    assert "Threads" not in restore(client)
    assert client.ok("use(), await asyncio.to_thread(abs, -6)", timeout_ms=20_000) == "(([1, 2, 3], [4], 5), 6)"
    client.ok("pool.shutdown(); processes.close(); processes.join()", timeout_ms=20_000)


def test_threads_in_mid_work_are_named_and_nothing_waits_for_them(client):
    client.ok("""import concurrent.futures, queue, threading, time
jobs, done = queue.Queue(), []
consume = lambda: done.append(jobs.get())
thread = threading.Thread(target=consume, name='consumer'); thread.start()
pool = concurrent.futures.ThreadPoolExecutor(1)
running, waiting = pool.submit(time.sleep, 999), pool.submit(abs, -1); time.sleep(0.1)""")
    assert "the thread 'consumer', 1 running task(s) of a pool" in restore(client)
    after = """thread.join(); new = threading.Thread(target=consume); new.start(); jobs.put(7); new.join()
thread.is_alive(), thread in threading.enumerate(), done, waiting.result(), type(running.exception())"""
    assert client.ok(after, timeout_ms=20_000) == "(False, False, [7], 1, <class 'RuntimeError'>)"


def test_the_jobs_of_a_busy_process_pool_fail_and_it_takes_new_ones(client):
    client.ok("""import multiprocessing, time
pool = multiprocessing.Pool(2)
one, many = pool.apply_async(time.sleep, [999]), pool.imap(time.sleep, [999, 999]); time.sleep(0.1)""")
    assert "these have ended: 2 running task(s) of a pool." in restore(client)
    for code in ["one.get()", "list(many)"]:
        assert "RuntimeError: the thread that was doing this was lost" in client.run(code, timeout_ms=20_000)
    assert client.ok("pool.map(abs, [-1, -2])", timeout_ms=20_000) == "[1, 2]"


def test_a_save_that_fails_leaves_the_session_running(client):
    client.ok("x = 1")
    client.ok("from _sandbox import host; import js; js.eval('ops => ops.op_chunk_digests = null')(host.js.ops); x = 2")
    assert client.ok("x") == "2"
    assert "lacks its last 2 finished call(s)" in client.run("import os; os.abort()")
    assert client.ok("x") == "1"


def test_a_fork_names_the_threads_that_it_lacks_and_its_source_keeps_them(client):
    client.ok(
        "import threading; go = threading.Event(); thread = threading.Thread(target=go.wait, name='t'); thread.start()"
    )
    client.manage("fork", name="copy")
    assert client.ok("thread.is_alive()", session="copy").splitlines() == [
        "False",
        "[Threads cannot be restored, so these have ended: the thread 't'.]",
    ]
    assert client.ok("thread.is_alive()") == "True"


def test_a_session_that_keeps_changing_much_holds_a_bounded_file(server, client):
    client.ok("import random; block = bytearray(20 << 20)")
    for number in range(12):
        client.ok(f"block[:] = random.Random({number}).randbytes(len(block))")
    restore(client)
    assert client.ok("block == random.Random(11).randbytes(len(block))") == "True"
    assert max(server.unnamed_file_sizes()) < 400 << 20


@pytest.mark.parametrize(
    "forgery",
    [
        "send('chunk', new Uint8Array(70000))",
        "send('saved', new Uint8Array(24).fill(1, 0, 1))",
        "send('saved', new Uint8Array(8).fill(255))",
        "for (const full = new Uint8Array(65536); ; ) send('chunk', full)",
    ],
    ids=["long chunk", "unsent chunk", "endless piece", "flood"],
)
def test_a_forged_save_spoils_only_itself(client, forgery):
    client.ok("from _sandbox import host; import js; x = 41")
    send = "(type, blob) => ops.op_send(`{'type':'${type}','is_whole':true}`.replaceAll(`'`, `\"`), blob)"
    hijack = f"ops => {{ const send = {send}; ops.op_chunk_digests = () => {{ {forgery}; ops.op_exit(1) }} }}"
    client.ok(f"x = 0; js.eval({json.dumps(hijack)})(host.js.ops)")
    reply = client.ok("x + 1")
    assert reply.startswith("42\n")
    assert "older checkpoint" in reply
