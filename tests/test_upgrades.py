"""A session that one build saved goes on under another, whose JavaScript and Python differ."""

import re
import shutil

import pytest
from harness import BINARY, ROOT, eventually
from harness.builds import QUICK, checkout

pytestmark = pytest.mark.timeout(900)

OPS_OF_FORMAT_1 = """
    send await_answer digest pbkdf2 scrypt draw_svg take_float_flags tls chunk_digests map_lent read_lent wasm_bytes
    take_main_module interrupted optimise now wall_clock processor_clock zone_offset random asset sources from_utf8
    to_utf8 log exit drop_pages multiply solve sort argsort
"""
# Each change makes the two builds' images unreadable to each other, or shows whose code is running.
CHANGES = [
    ("js/image/interpreter.js", "    clocks: clock.save(),", "    otherClocks: clock.save(),"),
    ("js/image/interpreter.js", "clock.restore(saved.clocks)", "clock.restore(saved.otherClocks)"),
    ("js/host.js", "    startTask,", "    startTask,\n    edition: () => 'later',"),
    ("python/_sandbox/paths.py", "\n", "\nEDITION = 'later'\n"),
    # No session has imported this one when it is saved.
    ("python/dbm/dumb.py", "\nimport", "\nEDITION = 'later'\nimport"),
]
EDITION = """
import dbm.dumb, _sandbox.host, _sandbox.paths
in_javascript = getattr(_sandbox.host.js, 'edition', lambda: 'first')()
print(in_javascript, *(getattr(module, 'EDITION', 'first') for module in [_sandbox.paths, dbm.dumb]))
"""


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    with checkout(tmp_path_factory.mktemp("build")) as build:
        for name, old, new in CHANGES:
            text = (build.source / name).read_text()
            assert old in text
            (build.source / name).write_text(text.replace(old, new, 1))
        build("cargo", "build", "--release", "--locked", "--config", QUICK)
        return shutil.copy(build.target / "release/pyodide-mcp", tmp_path_factory.mktemp("later"))


@pytest.mark.parametrize("flags", [[], ["--no-fork"]], ids=["forks", "no-fork"])
def test_a_session_goes_on_with_its_own_bundle(desktop, later, flags):
    first = desktop(*flags)
    first.stdio.ok("import pandas as pd; frame = pd.DataFrame({'a': [40, 2]}); n = iter(range(9))", timeout_ms=200_000)
    first.end_input()

    second = desktop(*flags, binary=later)
    client = second.stdio
    assert client.ok(EDITION, session="young") == "later later later\n"
    assert client.ok(EDITION) == "first first first\n"
    assert client.ok("print(frame.a.sum(), next(n))") == "42 0\n"
    assert client.ok("import regex; regex.sub('a', 'b', 'a')", timeout_ms=200_000).startswith("'b'")
    assert "Timed out" in client.run("while True: pass", timeout_ms=300)
    assert "This call was undone" in client.run("next(n); import os; os.abort()")
    assert "ran out of memory" in client.run("blocks = [bytearray(10**8) for _ in range(20)]")
    assert client.ok("len(bytearray(700_000_000))") == "700000000"
    assert not client.manage("fork", name="copy").is_error
    second.end_input()

    for binary, number in [(later, 1), (BINARY, 2)]:
        server = desktop(*flags, binary=binary)
        assert [server.stdio.ok("next(n)", session=name) for name in ["0", "copy"]] == [str(number)] * 2
        assert server.stdio.ok(EDITION, session="young") == "later later later\n"
        server.end_input()

    client = desktop(*flags, binary=later).stdio
    client.manage("reset")
    assert client.ok(EDITION) == "later later later\n"


def test_a_stored_bundle_is_as_confined_as_the_embedded_one(desktop, later):
    def confinement(server, **arguments):
        process = server.worker_of(server.stdio, **arguments)
        eventually(lambda: process.num_fds() == 1)
        with open(f"/proc/{process.pid}/status") as status:
            return re.findall(r"(?m)^(?:Seccomp\w*|NoNewPrivs|Threads):.*", status.read())

    first = desktop()
    first.stdio.ok("x = 41")
    first.end_input()
    second = desktop(binary=later)
    assert confinement(second) == confinement(second, session="young")


def test_the_ops_that_saved_sessions_call_are_all_there():
    listed = re.search(r"ops = \[(.*?)\]", (ROOT / "src/guest/ops.rs").read_text(), re.DOTALL)[1]
    assert set(OPS_OF_FORMAT_1.split()) <= set(re.findall(r"op_(\w+)", listed))
