"""A store that the released build wrote opens under this one. src/golden.rs holds the JSON in it field by field."""

import json
import re

import pytest
from harness import ROOT, eventually
from harness.builds import released_binary

pytestmark = pytest.mark.timeout(900)

OPS_OF_FORMAT_1 = """
    send await_answer digest pbkdf2 scrypt draw_svg take_float_flags tls chunk_digests map_lent read_lent wasm_bytes
    take_main_module interrupted optimise now wall_clock processor_clock zone_offset random asset sources from_utf8
    to_utf8 log exit drop_pages multiply solve sort argsort
"""
# Whose JavaScript is running, whose Python, and whose file is read for a module that is not imported yet.
EDITION = """
import os, _sandbox.host, _sandbox.main
has = [hasattr(_sandbox.host.js, 'writableHandles'), hasattr(_sandbox.main, 'exiting')]
has.append(os.path.exists(os.path.dirname(_sandbox.__file__) + '/exiting.py'))
print(*('today' if has_it else 'released' for has_it in has))
"""
STATE = """
import os, subprocess, sys, pandas as pd
frame = pd.DataFrame({'a': [40, 2]}); n = iter(range(9))
frame.to_csv('/mnt/data/frame.csv', index=False)
log = open('/mnt/data/log', 'w'); log.write('one '); log.flush()
open('own', 'w').write('kept')
child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(999)'])
"""
CHILD = """
code = "import pandas; print(open('own').read(), pandas.read_csv('/mnt/data/frame.csv').a.sum())"
subprocess.check_output([sys.executable, '-c', code])
"""


@pytest.fixture(scope="module")
def released():
    return released_binary()


@pytest.mark.parametrize("flags", [[], ["--no-fork"]], ids=["forks", "no-fork"])
def test_a_released_session_goes_on_with_its_own_bundle(desktop, released, tmp_path, flags):
    flags = [*flags, "--max-total-memory=16GiB"]
    first = desktop(*flags, binary=released)
    first.stdio.ok(STATE, timeout_ms=200_000)
    first.end_input()

    second = desktop(*flags)
    client = second.stdio
    assert client.ok(EDITION, session="young") == "today today today\n"
    reply = client.ok(EDITION)
    assert reply.startswith("released released released\n") and "These were lost: 1 child process(es)" in reply
    assert "working in /home/pyodide, with the variables frame, n, log, child." in reply.joined
    assert "the Python of an earlier release of this server, which `reset` replaces" in reply.joined
    assert client.ok("print(frame.a.sum(), next(n))") == "42 0\n"
    assert client.ok(CHILD, timeout_ms=200_000) == r"b'kept 42\n'"
    client.ok("log.write('two'); log.close()")
    assert (tmp_path / "data/log").read_text() == "one two"
    assert not client.call("write_file", path="own", content="new").is_error
    assert client.ok("import regex; regex.sub('a', 'b', 'a')", timeout_ms=200_000).startswith("'b'")
    assert "Timed out" in client.run("while True: pass", timeout_ms=300)
    assert "This call was undone" in client.run("next(n); import os; os.abort()")
    assert "the limit is 2048 MiB" in client.run("import numpy; blocks = [numpy.empty(10**8) for _ in range(3)]")
    assert client.ok("import numpy; len(numpy.empty(10**7))") == "10000000"
    assert not client.manage("fork", name="copy").is_error
    second.end_input()

    # During a rolling upgrade, a released server reads what this one wrote.
    for options, number in [({}, 1), ({"binary": released}, 2)]:
        server = desktop(*flags, **options)
        assert [server.stdio.ok("next(n)", session=name) for name in ["0", "copy"]] == [str(number)] * 2
        assert server.stdio.ok(EDITION, session="young").startswith("today today today")
        server.end_input()

    client = desktop(*flags).stdio
    client.manage("reset")
    assert client.ok(EDITION) == "today today today\n"


@pytest.mark.parametrize("way", ["in place", "by rename"])
def test_text_that_a_released_session_left_unflushed_never_reaches_a_replaced_file(desktop, released, tmp_path, way):
    first = desktop(binary=released)
    first.stdio.ok("f, g = [open(f'/mnt/data/{name}', 'w') for name in 'fg']; f.write('old'); g.write('mine')")
    first.end_input()
    file = tmp_path / "data/f"
    (written := file if way == "in place" else tmp_path / "other").write_text("the user's")
    written.rename(file)
    assert "/mnt/data/f" in desktop().stdio.run("f = g = None")
    assert (file.read_text(), (tmp_path / "data/g").read_text()) == ("the user's", "mine")


def test_a_released_record_names_no_expiry_and_so_is_not_swept(desktop, serve, store, released):
    first = desktop("--keep=0", binary=released)
    first.stdio.ok("x = 41")
    first.end_input()
    [file] = store.record_files()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"used": 1}))
    other = serve("--workspace=other", "--keep=0.00001", *store.flags)
    other.stdio.ok("1", session="brief")
    eventually(lambda: "brief" not in store.records())
    assert desktop().stdio.ok("x + 1") == "42"


def test_a_stored_bundle_is_as_confined_as_the_embedded_one(desktop, released):
    def confinement(server, **arguments):
        process = server.worker_of(server.stdio, **arguments)
        eventually(lambda: process.num_fds() == 1)
        with open(f"/proc/{process.pid}/status") as status:
            return re.findall(r"(?m)^(?:Seccomp\w*|NoNewPrivs|Threads):.*", status.read())

    first = desktop(binary=released)
    first.stdio.ok("x = 41")
    first.end_input()
    second = desktop()
    assert confinement(second) == confinement(second, session="young")


def test_the_ops_that_saved_sessions_call_are_all_there():
    listed = re.search(r"ops = \[(.*?)\]", (ROOT / "src/guest/ops.rs").read_text(), re.DOTALL)[1]
    assert set(OPS_OF_FORMAT_1.split()) <= set(re.findall(r"op_(\w+)", listed))
