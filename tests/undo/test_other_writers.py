"""An undo never overwrites what a person, a program or another session has done since."""

import os
import shutil

import pytest
from harness.folders import tree

STEP = """import os, pathlib, shutil
os.chdir('/mnt/data'); x = 'after'
pathlib.Path('ledger.csv').write_text('code'); pathlib.Path('other').write_text('code')
os.mkdir('made'); os.remove('photos/2020/00.jpg'); os.rename('photos/2020/01.jpg', 'moved')"""


def edit_keeping_size_and_time(data):
    old = (data / "ledger.csv").stat()
    (data / "ledger.csv").write_text("user")
    os.utime(data / "ledger.csv", ns=(old.st_atime_ns, old.st_mtime_ns))


def save_as_editors_do(data):
    (data / "ledger.new").write_text("user")
    (data / "ledger.new").replace(data / "ledger.csv")


# Each edit, with the path that an undo must name and leave.
EDITS = {
    "rewrite": (lambda data: (data / "ledger.csv").write_text("the user's"), "ledger.csv"),
    "same size and time": (edit_keeping_size_and_time, "ledger.csv"),
    "replace": (save_as_editors_do, "ledger.csv"),
    "delete": (lambda data: (data / "ledger.csv").unlink(), "ledger.csv"),
    "mode": (lambda data: (data / "ledger.csv").chmod(0o600), "ledger.csv"),
    "add to a new folder": (lambda data: (data / "made/mine").write_text("user"), "made/mine"),
    "take a deleted name": (lambda data: (data / "photos/2020/00.jpg").write_text("user"), "photos/2020/00.jpg"),
    "take a moved file's name": (lambda data: (data / "photos/2020/01.jpg").write_text("user"), "photos/2020/01.jpg"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_undo_names_a_changed_file_and_changes_nothing(client, data, edit):
    change, path = EDITS[edit]
    client.ok("x = 'before'")
    client.ok(STEP)
    change(data)
    edited = tree(data)
    reply = client.manage("undo")
    assert reply.is_error and f"/mnt/data/{path} (changed by something else" in reply and "skip_changed" in reply
    assert tree(data) == edited and "'after'" in client.manage("variables")

    reply = client.manage("undo", skip_changed=True)
    assert not reply.is_error and f"left as they are: /mnt/data/{path}" in reply
    assert tree(data).get(path) == edited.get(path) and not (data / "other").exists()
    assert "'before'" in client.manage("variables")


def test_redo_leaves_a_changed_file_too(client, data):
    client.ok(STEP)
    client.manage("undo")
    (data / "ledger.csv").write_text("the user's")
    edited = tree(data)
    assert "/mnt/data/ledger.csv (changed" in client.manage("redo") and tree(data) == edited


def test_an_edit_between_two_steps_stops_only_the_earlier_one(client, data):
    client.ok("open('/mnt/data/ledger.csv', 'a').write('one')")
    (data / "ledger.csv").write_text("the user's")
    client.ok("open('/mnt/data/ledger.csv', 'a').write('two')")
    assert client.manage("undo", step=1).is_error and (data / "ledger.csv").read_text() == "the user'stwo"
    assert not client.manage("undo").is_error and (data / "ledger.csv").read_text() == "the user's"
    assert "changed it since" in client.call("read_file", path="/mnt/data/ledger.csv", before_step=1)


def test_sessions_do_not_undo_each_others_work(client, data):
    client.ok("open('/mnt/data/ledger.csv', 'w').write('one')")
    client.ok("open('/mnt/data/ledger.csv', 'w').write('two')", session="other")
    assert client.manage("undo").is_error and (data / "ledger.csv").read_text() == "two"
    assert not client.manage("undo", session="other").is_error and not client.manage("undo").is_error
    assert (data / "ledger.csv").read_text() == "rent,900\nfood,300\n"


def test_the_terminal_counts_as_another_writer(start, data):
    client = start("--terminal=host").stdio
    client.ok("open('/mnt/data/ledger.csv', 'w').write('code')")
    client.call("execute_terminal", command=f"echo shell >{data}/ledger.csv")
    assert client.manage("undo", step=1).is_error and (data / "ledger.csv").read_text() == "shell\n"


def test_a_program_that_holds_a_deleted_file_open_cannot_change_its_old_content(client, data):
    with (data / "ledger.csv").open("r+") as held:
        client.ok("import os; os.remove('/mnt/data/ledger.csv')")
        held.write("spoilt")
    assert not client.manage("undo").is_error and (data / "ledger.csv").read_text() == "rent,900\nfood,300\n"


def test_undo_does_not_follow_a_link_that_has_replaced_a_folder(client, data, tmp_path):
    client.ok("import os; os.remove('/mnt/data/photos/2020/00.jpg')")
    shutil.move(data / "photos", tmp_path / "outside")
    (data / "photos").symlink_to(tmp_path / "outside")
    assert client.manage("undo").is_error and not (tmp_path / "outside/2020/00.jpg").exists()


def test_the_old_content_of_a_skipped_file_can_still_be_read(client, data):
    client.ok(STEP)
    (data / "ledger.csv").write_text("the user's")
    client.manage("undo", skip_changed=True)
    assert client.call("read_file", path="/mnt/data/ledger.csv", before_step=1) == "rent,900\nfood,300\n"
    client.manage("redo")
    assert "ledger" not in client.manage("undo")


def test_a_later_version_is_not_given_as_an_earlier_one(client, data):
    client.ok("import time; time.sleep(0.05)")
    (data / "ledger.csv").write_text("the user's")
    client.ok("open('/mnt/data/ledger.csv', 'w').write('code')")
    assert client.call("read_file", path="/mnt/data/ledger.csv", before_step=2) == "the user's"
    assert "changed it since" in client.call("read_file", path="/mnt/data/ledger.csv", before_step=1)
