"""Two replicas behind a real HAProxy and before a real MinIO, all started as deploy/ says."""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import uuid
from types import SimpleNamespace

import jwt
import pytest
import yaml
from harness import BINARY, ROOT, Server, Sse, Stateless, Streamable, command, eventually, request
from harness.folders import start_waiting

DEPLOY = ROOT / "deploy"
HOST = {"Host": "mcp.example.com"}
TOKENS = [f"token-{number}" for number in range(10)]
# The proxy takes these for OAuth tokens. Each of eight users has eight.
JWTS = [[jwt.encode({"sub": f"user-{user}", "jti": str(n)}, "k" * 32) for n in range(8)] for user in range(8)]


def container(manifest):
    return next(yaml.safe_load_all((DEPLOY / manifest).read_text()))["spec"]["template"]["spec"]["containers"][0]


@pytest.fixture
def cluster(serve, minio, tmp_path):
    (tokens := tmp_path / "tokens").write_text("\n".join(itertools.chain(TOKENS, *JWTS)))
    replicas, state = [], f"--state=s3://sessions/{uuid.uuid4()}"
    for name in "01":
        (data := tmp_path / name).mkdir()
        (data / "name").write_text(name)
        flags = container("replicas.yaml")["args"]
        assert any(flag.startswith("--state=s3://") for flag in flags)
        replicas.append(serve(*flags, f"--token-file={tokens}", f"--data-dir={data}", state, "--port=0", env=minio.env))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        values = [f"fd@{listener.fileno()}", *(f"127.0.0.1:{replica.port}" for replica in replicas)]
        names = [variable["name"] for variable in container("proxy.yaml")["env"]]
        proxy = subprocess.Popen(
            [shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin"), "-db", "-f", DEPLOY / "haproxy.cfg"],
            env=dict(zip(names, values, strict=True)),
            pass_fds=[listener.fileno()],
        )
        port = listener.getsockname()[1]
    try:
        assert request(port, "GET", "/healthz", headers=HOST).status == 200
        yield SimpleNamespace(port=port, replicas=replicas, state=state, env=minio.env)
    finally:
        proxy.kill()
        proxy.wait()


def owner(port, token):
    """One owner's state, reached by cookie on SSE and by token on streamable HTTP."""
    cookie = request(port, "POST", "/login", {"token": token}, HOST).headers["Set-Cookie"].partition(";")[0]
    sse, streamable = Sse(port, headers={"Cookie": cookie, **HOST}), Streamable(port, token, HOST)
    bare, at_work = Stateless(port, token, HOST), Streamable(port, token, HOST, "?workspace=w")
    for client in (sse, streamable, at_work):
        client.initialize().ok("x = 41")
    bare.ok("x = 41", session="named")
    handle = sse.ok("x = 41", session="new").handle
    replica = int(bare.ok("int(open('/mnt/data/name').read())", session=handle))
    return SimpleNamespace(sse=sse, streamable=streamable, bare=bare, at_work=at_work, handle=handle, replica=replica)


def assert_has_state(it):
    assert it.sse.ok("x + 1") == it.streamable.ok("x + 1") == it.streamable.ok("x + 1", session=it.handle) == "42"
    assert it.bare.ok("x + 1", session="named") == it.at_work.ok("x + 1") == "42"


def await_saves(cluster, calls):
    """Waits until the saves in the store hold that many calls in all."""

    def saved_calls():
        rows = command("sessions", "list", cluster.state, env=cluster.env).stdout.splitlines()[1:]
        return sum(int(row.split()[4]) for row in rows)

    eventually(lambda: saved_calls() == calls)


def replica_of(cluster, token):
    headers = HOST | {"Authorization": f"Bearer {token}"}
    return int(request(cluster.port, "GET", "/files/mnt/data/name", headers=headers).body)


def test_a_killed_replica_loses_only_its_connections_own_sessions(cluster, full):
    one_for_each_replica = {replica_of(cluster, token): token for token in TOKENS}.values()
    owners = [owner(cluster.port, token) for token in (TOKENS if full else one_for_each_replica)]
    assert {it.replica for it in owners} == {0, 1}
    for it in owners:
        assert_has_state(it)
    assert request(cluster.port, "GET", "/metrics", headers=owners[0].bare.headers).status == 404

    await_saves(cluster, 7 * len(owners))
    cluster.replicas[0].kill()
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    for it in owners:
        if it.replica == 1:
            assert_has_state(it)
            continue
        for client, path in [(it.streamable, "/mcp"), (it.sse, it.sse.endpoint)]:
            refusal = request(cluster.port, "POST", path, ping, client.headers)
            assert (refusal.status, "its sessions are gone" in refusal.json()["error"]["message"]) == (404, True)
        for client, name, call in [(it.bare, it.handle, 3), (it.bare, "named", 2), (it.at_work, None, 2)]:
            reply = client.ok("x + 1", session=name)
            assert reply.startswith("42\n") and f"its save after call {call} (`x + 1`" in reply
        assert it.streamable.initialize().ok("open('/mnt/data/name').read()") == "'1'"


def test_a_draining_replica_finishes_its_calls_while_new_ones_go_elsewhere(cluster, tmp_path):
    client = Stateless(cluster.port, TOKENS[0], HOST)
    where = "int(open('/mnt/data/name').read())"
    home = int(client.ok(where, session="a"))
    client.ok("x = 41", session="a")
    call = start_waiting(client, session="a")
    cluster.replicas[home].process.terminate()
    eventually(lambda: client.run(where, session="b") == str(1 - home))
    (tmp_path / f"{home}/go").touch()
    assert client.reply(call) == "'finished'"
    # After a takeover the reply would have a note.
    assert client.ok(f"x + 1, {where}, 'time' in globals()", session="a") == f"(42, {1 - home}, True)"


def test_all_tokens_of_one_oauth_user_lead_to_one_replica(cluster):
    replicas = {frozenset(replica_of(cluster, token) for token in tokens) for tokens in JWTS}
    assert replicas == {frozenset([0]), frozenset([1])}


def test_any_replica_serves_any_session(cluster):
    clients = [Stateless(replica.port, TOKENS[0], query="?workspace=w") for replica in cluster.replicas]
    clients[0].ok("x = 0")
    assert [clients[count % 2].ok("x += 1; x") for count in range(1, 5)] == list("1234")


def test_a_replica_that_was_frozen_past_its_lease_cannot_overwrite_the_new_holders_work(cluster, tmp_path):
    frozen, heir = (Stateless(replica.port, TOKENS[0], query="?workspace=w") for replica in cluster.replicas)
    names = ["idle", "unsaved", "running", "closed"]
    for name in names:
        frozen.ok("x = 'saved'", session=name)
    await_saves(cluster, len(names))
    call = start_waiting(frozen, session="running")
    for name in ["closed", "unsaved"]:
        frozen.ok("x = 'stale'", session=name)
    cluster.replicas[0].process.send_signal(signal.SIGSTOP)
    try:
        for name in names:
            assert "stopped without warning" in heir.ok("x = 'new'", session=name)
        assert heir.manage("close", session="closed") == "Session closed was closed."
        (tmp_path / "0/go").touch()
    finally:
        cluster.replicas[0].process.send_signal(signal.SIGCONT)

    reply = frozen.reply(call)
    assert reply.is_error and "Another server took this session over" in reply
    assert frozen.ok("x", session="idle") == "'new'"
    cluster.replicas[0].stop()
    cluster.replicas[1].stop()
    rows = command("sessions", "list", cluster.state, env=cluster.env).stdout.splitlines()[1:]
    assert sorted(row.split()[3] for row in rows) == sorted(names[:3])
    with Server(
        "--streamable", "--port=0", cluster.state, "--token", TOKENS[0], env=cluster.env, cwd=tmp_path
    ) as later:
        client = later.connect("stateless", token=TOKENS[0], query="?workspace=w")
        assert [client.ok("x", session=name) for name in names[:3]] == ["'new'"] * 3


def test_the_images_command_runs_as_another_user_who_can_write_only_its_volumes(tmp_path_factory):
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    user = re.search(r"(?m)^USER (\d+)", dockerfile)[1]
    variables = re.search(r"(?m)^ENV (.*)", dockerfile)[1].split()
    flags = json.loads(re.search(r"(?m)^CMD (.*)", dockerfile)[1])
    volumes = json.loads(re.search(r"(?m)^VOLUME (.*)", dockerfile)[1])
    # A read-only root with the system's files and the binary, in namespaces of its own and so with no network.
    script = f"""set -e
        mount -t tmpfs root "$PWD"; cd "$PWD"
        for folder in /usr /etc /dev /proc; do mkdir .$folder; mount --rbind $folder .$folder; done
        for link in /lib /lib64 /bin; do ln -s usr$link .; done
        for volume in {" ".join(volumes)}; do mkdir .$volume; mount -t tmpfs volume .$volume; done
        cp "$0" pyodide-mcp; mount -o remount,ro,bind "$PWD"
        mkdir -p old 2>/dev/null && exit 9
        pivot_root . usr/src; cd /
        exec unshare --map-user={user} env -i {" ".join(variables)} MCP_AUTH_TOKEN=t /pyodide-mcp --stdio "$@"
    """
    code = "open('/mnt/data/a', 'w').write('42'); print(open('/mnt/data/a').read())"
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "run_python", "arguments": {"code": code}},
    }
    done = command(
        *["--map-root-user", "--mount", "--net", "sh", "-c", script, BINARY, *flags],
        binary=shutil.which("unshare"),
        env={"PATH": "/usr/sbin:/usr/bin"},
        cwd=tmp_path_factory.mktemp("root"),
        input=json.dumps(call) + "\n",
    )
    assert '"text":"42\\n' in done.stdout, done.stderr
    assert {json.loads(line)["level"] for line in done.stderr.splitlines()} <= {"INFO", "DEBUG"}
