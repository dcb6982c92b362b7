"""Disk space, file times and random numbers are what a desktop would give."""

import ast
import os
import shutil

import pytest
from harness.packages import SOURCE

FORKING = pytest.mark.parametrize("flags", [[], ["--no-fork"]], ids=["forks", "no-fork"])
IN_CHILD = "import subprocess, sys; print(subprocess.check_output([sys.executable, '-c', {!r}], text=True), end='')"


@pytest.mark.parametrize("wrap", [str, IN_CHILD.format], ids=["session", "child"])
def test_disk_usage_is_the_disks_or_the_sessions(serve, tmp_path, wrap):
    (tmp_path / "small").mkdir()
    small_disk = 'mount -t tmpfs -o size=3m none small && head -c 1048576 /dev/zero >small/a && exec "$0" "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", small_disk]
    client = serve("-vsmall:/mnt/small", "--max-memory=512MiB", launcher=launcher).stdio

    def usage(path):
        return ast.literal_eval(client.ok(wrap(f"import shutil; print(tuple(shutil.disk_usage({path!r})))")))

    assert usage("/mnt/small") == usage("/mnt/small/a") == (3 << 20, 1 << 20, 2 << 20)
    assert usage("/mnt/data")[0] == shutil.disk_usage(tmp_path).total
    client.ok("piece = bytes(1 << 20)")
    total, used, free = usage(".")
    client.ok("with open('/tmp/big', 'wb') as file: file.truncate(100 << 20)")
    assert (total, used + free, round((free - usage("/tmp")[2]) / 2**20, -1)) == (512 << 20, 512 << 20, 100)
    assert "FileNotFoundError" in client.run("import shutil; shutil.disk_usage('/mnt/small/missing')")


TIMES = """
import filecmp, os, pathlib, shutil
a, b, c = map(pathlib.Path, 'abc')
for number in range(50):
    a.write_text(f'a{number}'), b.write_text(f'b{number}')
    assert not filecmp.cmp(a, b)
before = b.stat().st_mtime_ns
os.truncate(b, 1)
assert b.stat().st_mtime_ns > before
shutil.copy2(a, c)
assert a.stat().st_mtime_ns == c.stat().st_mtime_ns
os.utime(c, ns=(1_700_000_000_000_001_000, 1_767_225_599_999_999_000))
print(c.stat().st_atime_ns, c.stat().st_mtime_ns)
"""


@pytest.mark.parametrize("wrap", [str, IN_CHILD.format], ids=["session", "child"])
@pytest.mark.parametrize("folder", ["/tmp", "/mnt/data"])
def test_file_times_tell_one_write_from_the_next(serve, folder, wrap):
    reply = serve().stdio.ok(wrap(f"import os; os.chdir({folder!r}){TIMES}"))
    assert reply.startswith("1700000000000001000 1767225599999999000\n")


def test_a_mounts_file_times_are_the_hosts(serve, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").touch()
    client = serve().stdio
    for time in [1_767_225_600_123_456_000, -86_400_250_000_000]:
        os.utime(tmp_path / "data/a", ns=(time, time))
        assert client.ok("import os; os.stat('/mnt/data/a').st_mtime_ns") == str(time)


GENERATORS = """
import random, sqlite3, tempfile, uuid, numpy as np
db = sqlite3.connect(':memory:')
unseeded = [random.random, random.Random().random, np.random.rand, np.random.default_rng().random, uuid.uuid4]
unseeded += [np.random.RandomState().randn, np.random.Generator(np.random.Philox()).random, tempfile.mktemp]
unseeded += [lambda: db.execute('select random()').fetchone(), lambda: open('/dev/urandom', 'rb', 0).read(8)]
copied = random.Random(); copied.setstate(random.getstate())
seeded = [random.Random(1).random, copied.random, np.random.default_rng(2**100).random, np.random.RandomState(1).randn]
[draw() for draw in unseeded + seeded];
"""


@FORKING
def test_a_fork_repeats_only_the_generators_that_were_seeded(serve, flags):
    client = serve(*flags, *SOURCE).stdio

    def same_in_a_fork(name, draws):
        client.manage("fork", name=name)
        code = f"for draw in {draws}: print(draw())"
        both = [client.ok(code, session=session).splitlines() for session in ["0", name]]
        return {ours == theirs for ours, theirs in zip(*both, strict=True)}

    client.ok(GENERATORS, timeout_ms=200_000)
    assert (same_in_a_fork("a", "unseeded"), same_in_a_fork("b", "seeded")) == ({False}, {True})
    for number, (code, is_same) in enumerate(
        [
            ("random.seed(1); np.random.seed(seed=1)", True),
            ("random.seed(); np.random.seed()", False),
            ("random.setstate(random.getstate()); np.random.set_state(np.random.get_state())", True),
        ]
    ):
        client.ok(code)
        assert same_in_a_fork(f"c{number}", "[random.random, np.random.rand]") == {is_same}
