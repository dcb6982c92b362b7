"""Files go back after a sleep, a restart, a crash or the session's end, also from the command line alone."""

import re
import time

import pytest
from harness import eventually
from harness.folders import tree

DELETE = "import shutil; x = 'after'; shutil.rmtree('/mnt/data/photos')"
REWRITE = "open('/mnt/data/ledger.csv', 'w').write('rent,950\\nfood,300\\n')"


def ids(history):
    return re.findall(r"(?m)^([0-9a-f]{8})  ", history.stdout)


def kill_in_mid_call(server, data):
    server.stdio.start_call("run_python", code=f"f = open('/mnt/data/ledger.csv', 'w')\n{DELETE}\nwhile True: pass")
    eventually(lambda: not (data / "photos").exists())
    server.kill()


@pytest.mark.parametrize("flags", [["--workspace=w"], [], ["--state=state"]], ids=["workspace", "plain", "store"])
def test_files_go_back_after_a_restart(start, data, flags):
    server, before = start(*flags), tree(data)
    server.stdio.ok(DELETE)
    server.end_input()
    client = start(*flags).stdio
    assert "Variables cannot go back" in client.manage("history")
    assert "could not follow" in client.manage("undo") and tree(data) == before
    assert "Step 2 replaced" in client.ok(REWRITE)


def test_files_go_back_after_a_sleep_and_the_variables_stay(start, data, store):
    client, before = start("--workspace=w", *store.flags, "--idle-timeout=1").stdio, tree(data)
    client.ok("x = 'before'")
    client.ok(DELETE)
    store.await_sleep()
    assert "could not follow" in client.manage("undo") and tree(data) == before
    assert client.ok("x") == "'after'" and (store.path / "undo").is_dir()


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_files_go_back_after_the_sessions_end(client, data, ending):
    before = tree(data)
    client.ok(DELETE, session="work")
    client.manage(ending, session="work")
    assert "Undid step 1" in client.manage("undo", session="work") and tree(data) == before


@pytest.mark.parametrize("flags", [["--workspace=w"], []], ids=["workspace", "plain"])
def test_after_a_crash_the_undo_is_offered_and_not_made(start, data, flags):
    before = tree(data)
    kill_in_mid_call(start(*flags), data)
    client = start(*flags).stdio
    reply = client.ok("1")
    assert "The server stopped during step 1" in reply and "deleted 12 files" in reply
    assert not (data / "photos").exists()
    assert not client.manage("undo", step=1).is_error and tree(data) == before


def test_the_user_undoes_a_crashed_call_with_no_server(start, data, cli):
    before = tree(data)
    kill_in_mid_call(start(), data)
    assert "(cut short)" in cli("history").stdout
    assert cli("undo", "--yes").returncode == 0 and tree(data) == before


def test_the_commands_list_show_ask_undo_and_redo(client, data, cli):
    before = tree(data)
    assert "No such step" in cli("history").stderr
    client.ok(REWRITE)
    client.ok("1")
    client.ok(DELETE, session="other")
    after, history = tree(data), cli("history")
    deletion, rewrite = ids(history)
    assert "session other, step 1: `import shutil" in history.stdout and f"replaced {data}/ledger.csv" in history.stdout
    assert "-rent,900\n+rent,950\n" in cli("history", rewrite).stdout

    for answer in ["", "n\n"]:
        asked = cli("undo", input=answer)
        assert asked.returncode == 1 and "deleted 12 files" in asked.stdout and tree(data) == after
    assert cli("undo", rewrite, input="y\n").returncode == 0
    assert (data / "ledger.csv").read_text() == "rent,900\nfood,300\n" and not (data / "photos").exists()
    assert cli("undo", "--yes").returncode == 0 and tree(data) == before
    assert "already undone" in cli("undo", deletion, "--yes").stderr and "no step has" in cli("undo", "1").stderr
    assert [cli("redo", "--yes").returncode for _ in range(3)] == [0, 0, 1] and tree(data) == after


def test_the_command_leaves_a_changed_file(client, data, cli):
    client.ok(f"{DELETE}; {REWRITE}")
    (data / "ledger.csv").write_text("the user's")
    refused = cli("undo", "--yes")
    assert refused.returncode == 1 and f"{data}/ledger.csv (changed" in refused.stderr
    assert cli("undo", "--yes", "--skip-changed").returncode == 0
    assert (data / "ledger.csv").read_text() == "the user's" and (data / "photos").exists()


def test_a_script_of_the_run_command_can_be_undone(data, cli):
    before = tree(data)
    assert cli("run", "-c", DELETE).returncode == 0 and tree(data) != before
    assert cli("undo", "--yes").returncode == 0 and tree(data) == before


def test_names_and_text_cannot_send_escape_codes_to_the_terminal(client, cli):
    client.ok("open('/mnt/data/a\\x1b[2J', 'w').write('\\x1b[2J')  # \x1b[2J")
    history = cli("history")
    assert "\x1b" not in history.stdout + cli("history", *ids(history)).stdout


def test_an_edit_that_the_user_made_during_a_crashed_call_is_kept(start, data, cli):
    server = start()
    wait = "while not os.path.exists('/mnt/data/go'): pass"
    append = "print('gas,1', file=open('/mnt/data/ledger.csv', 'a'))"
    server.stdio.start_call("run_python", code=f"import os; {append}\n{wait}\n{DELETE}\nwhile True: pass")
    eventually(lambda: "gas" in (data / "ledger.csv").read_text())
    time.sleep(0.1)
    (data / "ledger.csv").write_text("the user's own, and longer than the old one")
    time.sleep(0.1)
    (data / "go").touch()
    eventually(lambda: not (data / "photos").exists())
    server.kill()
    assert "ledger.csv (changed by something else" in cli("undo", "--yes").stderr
    assert cli("undo", "--yes", "--skip-changed").returncode == 0 and (data / "photos").exists()
    assert (data / "ledger.csv").read_text() == "the user's own, and longer than the old one"
