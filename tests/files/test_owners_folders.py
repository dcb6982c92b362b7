"""With {owner} in a mount's source, each owner has a folder that no other can reach by any way."""

import hashlib

import pytest
from harness import command, request
from harness.contracts import Console

FLAGS = ["--sse", "--streamable", "--port=0", "--token=ann", "--token=bob", "--data-dir=users/{owner}"]


def id_of(token):
    return hashlib.sha256(f"owner\n{token}".encode()).hexdigest()[:32]


def users(server):
    return [server.connect("stateless", token=token, query="?workspace=w") for token in ("ann", "bob")]


def sights(server, client):
    """What each way of looking shows of /mnt/data/a."""
    return {
        "python": client.run("import os; os.listdir('/mnt/data') and open('/mnt/data/a').read()"),
        "fresh": client.call("run_code", code="open('/mnt/data/a').read()"),
        "read_file": client.call("read_file", path="/mnt/data/a"),
        "resource": str(client.rpc("resources/read", {"uri": "file:///mnt/data/a"})),
        "route": request(server.port, "GET", "/files/mnt/data/a", headers=client.headers).body.decode(),
    }


@pytest.mark.parametrize("flags", [[], ["--no-fork"]])
def test_each_way_leads_to_the_owners_own_folder(serve, tmp_path, flags):
    server = serve(*FLAGS, *flags)
    ann, bob = users(server)
    ann.ok("open('/mnt/data/a', 'w').write('of ann')")
    assert all("of ann" in sight for sight in sights(server, ann).values())
    assert not any("of ann" in sight for sight in sights(server, bob).values())
    assert bob.rpc("resources/list")["result"]["resources"] == []
    assert bob.call("pyodide_list-mounted-directory", mountName="data") == "(empty folder)"
    assert "FileNotFoundError" in bob.run(f"open('/mnt/data/../{id_of('ann')}/a')")

    bob.call("write_file", path="/mnt/data/a", content="of bob")
    # A rollback and a fork keep the owner.
    bob.run("import os; os.abort()")
    bob.manage("fork", name="copy")
    assert bob.ok("open('/mnt/data/a').read()") == bob.ok("open('/mnt/data/a').read()", session="copy") == "'of bob'"
    found = {file.parent.name: file.read_text() for file in tmp_path.glob("users/*/*")}
    assert found == {id_of("ann"): "of ann", id_of("bob"): "of bob"}


def test_a_session_that_begins_with_imports_has_its_owners_folder(serve):
    ann, _ = users(serve(*FLAGS, "--preload=numpy"))
    ann.call("write_file", path="/mnt/data/a", content="7")
    ann.ok("import json")
    assert ann.ok("import numpy; int(numpy.loadtxt('/mnt/data/a'))") == "7"


def test_an_open_file_comes_back_in_its_owners_folder(serve, store, tmp_path):
    server = serve(*FLAGS, *store.flags)
    users(server)[0].ok("f = open('/mnt/data/a', 'w', buffering=1); f.write('one\\n')")
    server.stop()
    users(serve(*FLAGS, *store.flags))[0].ok("f.write('two\\n')")
    assert (tmp_path / "users" / id_of("ann") / "a").read_text() == "one\ntwo\n"


def test_the_sandboxed_shell_has_only_its_owners_folder(serve, tmp_path):
    (tmp_path / "given").mkdir()
    ann, bob = map(Console, users(serve(*FLAGS, "--terminal=sandboxed", "-vgiven/{owner}:/mnt/given:ro")))
    assert ann("echo of ann > a; cat a").strip() == "of ann"
    path = tmp_path / "users" / id_of("ann") / "a"
    assert "of ann" in ann(f"cat {path}")
    assert bob(f"cat {path}; ls {tmp_path}/users; echo x > {path}").count("Permission denied") == 3
    assert bob("pwd").strip().endswith(id_of("bob"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (FLAGS, "/mnt/data (private to this user), /mnt/all (read-only; every user of this server sees it)."),
        ([*FLAGS, "--terminal=host"], "/mnt/data (every client of this server sees it)"),
        (["--streamable", "--port=0", "--data-dir=users/{owner}"], "/mnt/data (every client of this server sees it)"),
        ([], "/mnt/data, /mnt/all (read-only)."),
    ],
)
def test_the_description_says_who_sees_each_mount(serve, tmp_path, flags, words):
    (tmp_path / "users/shared").mkdir(parents=True)
    client = serve("--stdio", *flags, "-vusers/shared:/mnt/all:ro").stdio.initialize()
    assert words in client.tools()["run_python"]["description"]
    assert words in client.greeting["result"]["instructions"]


def test_no_mount_may_hold_all_owners_folders(tmp_path):
    (tmp_path / "users").mkdir()
    done = command("--data-dir=users/{owner}", "-vusers:/mnt/all:ro", cwd=tmp_path)
    assert (done.returncode, "would expose every owner's folder" in done.stderr) == (1, True)
