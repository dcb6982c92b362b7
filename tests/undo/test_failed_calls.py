"""A call that is killed changes nothing, and one that fails names what it left half-written."""

import signal

import pytest
from harness import eventually
from harness.folders import tree

LEDGER = "/mnt/data/ledger.csv"
DAMAGE = f"import os, shutil\nf = open({LEDGER!r}, 'w'); del rows; shutil.rmtree('/mnt/data/photos')\n"
KILLS = {
    "time limit": "sum(range(10**12))",
    "memory limit": "import js; js.eval('globalThis.h = []; for (;;) h.push(new Uint8Array(1e7).fill(1))')",
    "crash": "os.abort()",
}


@pytest.mark.parametrize("way", [[], ["--no-fork"]], ids=["forks", "no forks"])
@pytest.mark.parametrize("kill", KILLS)
@pytest.mark.subset(keep=lambda way, kill: not way or kill == "crash")
def test_a_killed_call_changes_nothing(start, data, way, kill):
    client, before = start("--max-memory=256MiB", *way).stdio, tree(data)
    client.ok(f"import shutil\nfor rows in [open({LEDGER!r}).readlines()]: pass")
    reply = client.run(DAMAGE + KILLS[kill], timeout_ms=2000 if kill == "time limit" else 60000)
    assert reply.is_error and "changes to files were undone too" in reply, reply
    assert f"replaced {LEDGER} (was 18 bytes, now 0)" in reply and "deleted 12 files and 2 folders" in reply
    assert tree(data) == before and client.ok("len(rows)") == "2"


def test_a_child_that_is_still_writing_is_rolled_back_with_its_parent(client, data):
    before = tree(data)
    child = f"f = open({LEDGER!r}, 'ab', 0)\nwhile True: f.write(b'x')"
    client.ok("import os, subprocess, sys, time")
    code = f"p = subprocess.Popen([sys.executable, '-c', {child!r}])\n"
    code += f"while os.path.getsize({LEDGER!r}) < 99: time.sleep(0.01)"
    assert "undone too" in client.run(code + "\nos.abort()")
    client.ok("time.sleep(0.2)")
    assert tree(data) == before


@pytest.mark.parametrize("way", [[], ["--no-fork"]], ids=["forks", "no forks"])
def test_a_file_that_was_open_before_a_killed_call_can_still_be_written(start, data, way):
    client = start(*way).stdio
    client.ok("import os; log = open('/mnt/data/log', 'w'); log.write('one '); log.flush()")
    assert client.run("log.write('two '); log.flush(); os.abort()").is_error
    client.ok("log.write('three'); log.close()")
    assert (data / "log").read_text() == "one three"


def test_a_rollback_leaves_a_file_that_the_user_changed_during_the_call(client, data):
    code = f"open({LEDGER!r}, 'w').write('code'); open('/mnt/data/ready', 'w').close()\n"
    call = client.start_call(
        "run_python", code=f"import os\n{code}while not os.path.exists('/mnt/data/go'): pass\nos.abort()"
    )
    eventually((data / "ready").exists)
    (data / "ledger.csv").write_text("the user's own")
    (data / "go").touch()
    assert f"but for these: {LEDGER} (changed by something else" in client.reply(call)
    assert (data / "ledger.csv").read_text() == "the user's own" and not (data / "ready").exists()
    assert client.call("read_file", path=LEDGER, before_step=1) == "rent,900\nfood,300\n"


def test_a_call_that_a_shutdown_cuts_short_changes_nothing(start, data):
    server, before = start("--drain-timeout=0"), tree(data)
    server.stdio.start_call("run_python", code=f"rows = 1\n{DAMAGE}sum(range(10**12))")
    eventually(lambda: not (data / "photos").exists())
    server.process.send_signal(signal.SIGTERM)
    server.process.wait(60)
    assert tree(data) == before


@pytest.mark.parametrize(
    ("code", "timeout"),
    [
        (f"with open({LEDGER!r}, 'w') as f:\n    f.write('rent'); 1 / 0", 60000),
        (f"f = open({LEDGER!r}, 'w'); f.write('rent'); f.flush(); 1 / 0", 60000),
        (f"import time\nwith open({LEDGER!r}, 'w') as f:\n    f.write('rent'); time.sleep(99)", 1000),
    ],
    ids=["error in with", "error with the file open", "time-out"],
)
def test_a_half_written_file_is_named_with_the_way_back(client, data, code, timeout):
    client.ok("import time")
    reply = client.run(f"open('/mnt/data/whole', 'w').write('1')\n{code}", timeout_ms=timeout)
    assert f"may be half-written: {LEDGER}. " in reply and 'action "undo" and step 2' in reply, reply
    assert not client.manage("undo", step=2, path=LEDGER).is_error
    assert (data / "ledger.csv").read_text() == "rent,900\nfood,300\n" and (data / "whole").exists()


def test_a_file_that_was_finished_before_the_error_is_not_called_half_written(client):
    reply = client.run(f"with open({LEDGER!r}, 'w') as f: f.write('whole')\n1 / 0")
    assert f"Step 1 replaced {LEDGER}" in reply and "half-written" not in reply
