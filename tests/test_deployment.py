"""Two replicas behind a real HAProxy, all started as deploy/ says."""

import json
import os
import re
import shutil
import socket
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from harness import BINARY, ROOT, Sse, Stateless, Streamable, command, eventually, request
from harness.folders import start_waiting

DEPLOY = ROOT / "deploy"
HOST = {"Host": "mcp.example.com"}
TOKENS = [f"token-{number}" for number in range(10)]


def container(manifest):
    return next(yaml.safe_load_all((DEPLOY / manifest).read_text()))["spec"]["template"]["spec"]["containers"][0]


@pytest.fixture
def cluster(serve, tmp_path):
    (tokens := tmp_path / "tokens").write_text("\n".join(TOKENS))
    replicas = []
    for name in "01":
        (data := tmp_path / name).mkdir()
        (data / "name").write_text(name)
        flags = container("replicas.yaml")["args"]
        replicas.append(serve(*flags, f"--token-file={tokens}", f"--data-dir={data}", "--port=0"))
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
        yield SimpleNamespace(port=port, replicas=replicas)
    finally:
        proxy.kill()
        proxy.wait()


def owner(port, token):
    """One owner's state, reached by cookie on SSE and by token on streamable HTTP."""
    cookie = request(port, "POST", "/login", {"token": token}, HOST).headers["Set-Cookie"].partition(";")[0]
    sse, streamable = Sse(port, headers={"Cookie": cookie, **HOST}), Streamable(port, token, HOST)
    bare = Stateless(port, token, HOST)
    for client in (sse, streamable):
        client.initialize().ok("x = 41")
    bare.ok("x = 41", session="named")
    handle = sse.ok("x = 41", session="new").handle
    replica = int(bare.ok("int(open('/mnt/data/name').read())", session=handle))
    return SimpleNamespace(sse=sse, streamable=streamable, bare=bare, handle=handle, replica=replica)


def assert_has_state(it):
    assert it.sse.ok("x + 1") == it.streamable.ok("x + 1") == it.streamable.ok("x + 1", session=it.handle) == "42"
    assert it.bare.ok("x + 1", session="named") == "42"


def test_state_holds_and_only_a_dead_replicas_owners_lose_it(cluster):
    owners = [owner(cluster.port, token) for token in TOKENS]
    assert {it.replica for it in owners} == {0, 1}
    for it in owners:
        assert_has_state(it)
    assert request(cluster.port, "GET", "/metrics", headers=owners[0].bare.headers).status == 404

    cluster.replicas[0].process.kill()
    cluster.replicas[0].process.wait()
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    for it in owners:
        if it.replica == 1:
            assert_has_state(it)
            continue
        for client, path in [(it.streamable, "/mcp"), (it.sse, it.sse.endpoint)]:
            refusal = request(cluster.port, "POST", path, ping, client.headers)
            assert (refusal.status, "its sessions are gone" in refusal.json()["error"]["message"]) == (404, True)
        assert "Its state is gone" in it.bare.run("x", session=it.handle)
        assert "any earlier state of that name is gone" in it.bare.run("x", session="named")
        assert it.streamable.initialize().ok("open('/mnt/data/name').read()") == "'1'"


def test_a_draining_replica_finishes_its_calls_while_new_ones_go_elsewhere(cluster, tmp_path):
    client = Stateless(cluster.port, TOKENS[0], HOST)
    where = "int(open('/mnt/data/name').read())"
    home = int(client.ok(where, session="a"))
    call = start_waiting(client, session="a")
    cluster.replicas[home].process.terminate()
    eventually(lambda: client.run(where, session="b") == str(1 - home))
    (tmp_path / f"{home}/go").touch()
    assert client.reply(call) == "'finished'"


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
