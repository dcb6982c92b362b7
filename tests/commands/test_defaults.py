"""The defaults of time, access and memory are those that a desktop's user expects."""

import json
import os
import subprocess
import sys

import psutil
import pytest
from harness import command, request
from harness.packages import SOURCE

OFFSET = "import datetime; print(datetime.datetime.fromtimestamp(1751335200).astimezone().isoformat())"


def test_local_time_is_the_hosts(serve, tmp_path):
    def local_time(*flags, **options):
        return serve(*flags, **options).stdio.ok(OFFSET).strip()

    assert local_time(env={"TZ": "America/Chicago"}) == "2025-06-30T21:00:00-05:00"
    assert local_time("--timezone=UTC", env={"TZ": "America/Chicago"}) == "2025-07-01T02:00:00+00:00"
    own_etc = 'mount -t tmpfs none /etc && ln -s /usr/share/zoneinfo/Asia/Tokyo /etc/localtime && exec "$0" "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", own_etc]
    assert local_time(env={"TZ": ""}, launcher=launcher) == "2025-07-01T11:00:00+09:00"


# It connects as the user whose id it is given, and with "leave" does not wait for the reply.
CLIENT = """
import json, os, socket, sys
user, host, port, path, code, *leave = sys.argv[1:]
params = {'name': 'run_python', 'arguments': {'code': code}}
body = json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': 'tools/call', 'params': params})
head = ['Host: localhost', 'Content-Type: application/json', 'Connection: close', f'Content-Length: {len(body)}']
start = 'POST /mcp' if path == '/mcp' else f'GET {path}'
'localhost'.encode('idna')
os.setuid(int(user))
with socket.create_connection((host, int(port))) as link:
    link.sendall('\\r\\n'.join([f'{start} HTTP/1.1', *head, '', body]).encode())
    print('' if leave else link.makefile().read())
"""
NOBODY = 65534


def call_as(user, port, path="/mcp", code="6 * 7", *more, host="127.0.0.1"):
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    words = [*as_root, sys.executable, "-c", CLIENT, user, host, port, path, code, *more]
    return subprocess.check_output(list(map(str, words)), text=True)


def test_without_a_token_only_the_servers_user_and_root_are_admitted(serve, tmp_path):
    server = serve("--sse", "--streamable", "--port=0")
    for user in {0, os.geteuid()}:
        for host in ["127.0.0.1", "::ffff:127.0.0.1", "localhost"]:
            assert '"text":"42' in call_as(user, server.port, host=host)
    for path in ["/mcp", "/sse", "/files/mnt/data/a", "/console/sessions", "/metrics"]:
        answer = call_as(NOBODY, server.port, path)
        assert answer.startswith("HTTP/1.1 403") and f"is from user {NOBODY}" in answer and "--no-auth" in answer
    assert call_as(NOBODY, server.port, "/healthz").startswith("HTTP/1.1 200")

    # The kernel says that a closed socket is root's. The server stands still until this one is closed.
    process = psutil.Process(server.process.pid)
    process.suspend()
    call_as(NOBODY, server.port, "/mcp", "open('/mnt/data/made', 'w')", "leave")
    process.resume()
    server.connect("stateless").ok("import time; time.sleep(0.5)")
    assert not (tmp_path / "data/made").exists()

    assert '"text":"42' in call_as(NOBODY, serve("--streamable", "--port=0", "--no-auth").port)


def test_memory_defaults_to_what_webassembly_can_use_if_there_is_room(serve):
    for total, expected in [("16GiB", 4096), ("6GiB", 3072), ("1GiB", 1024)]:
        assert (
            f" {expected} MiB of memory"
            in serve(f"--max-total-memory={total}").stdio.tools()["run_python"]["description"]
        )
    done = command("--max-memory=5GiB")
    assert (done.returncode, "can use at most 4GiB" in done.stderr) == (2, True)


HIGH = """
import hashlib, os, sqlite3, time, numpy as np
low = [np.empty(2**29, 'u1') for _ in range(5)]
ballast = [bytes(size) for size in [50_000] * 2000 + [20, 100, 400] * 50_000]
a = np.arange(640_000.0).reshape(800, 800) % 7
assert a.ctypes.data > 2**31 and id(ballast[-1]) > 2**31
a.tofile('/mnt/data/a'); a.tofile('a')
def check():
    from pyodide.ffi import to_js
    text = 'long ' * 10**6
    assert id(text) > 2**31 and to_js([text])[0] == text and to_js(text.encode()).to_bytes() == text.encode()
    assert all((np.fromfile(path) == a.ravel()).all() for path in ['a', '/mnt/data/a'])
    assert (a @ a)[5, 9] == sum(x * y for x, y in zip(a[5].tolist(), a[:, 9].tolist()))
    assert np.sort(a.ravel()).tolist() == sorted(a.ravel().tolist())
    assert np.allclose(np.linalg.solve(a + 99 * np.eye(800), a[0]) @ (a + 99 * np.eye(800)).T, a[0])
    assert (a.astype('i4') * 2).sum() == 2 * a.sum()
    assert hashlib.sha256(a).digest() == hashlib.sha256(open('/mnt/data/a', 'rb').read()).digest()
    with sqlite3.connect('/mnt/data/db') as db:
        db.execute('create table if not exists t as select 7')
    row = db.execute('select * from t').fetchone()
    return os.listdir('/mnt/data').count('a'), time.strftime('%-d %F', time.gmtime(0)), row
"""


def test_values_are_right_in_the_upper_half_of_memory(desktop):
    first, expected = desktop("--max-memory=4GiB", *SOURCE), "(1, '1 1970-01-01', (7,))"
    first.stdio.ok(HIGH, timeout_ms=200_000)
    assert first.stdio.ok("check()", timeout_ms=200_000).startswith(expected)
    first.end_input()
    client = desktop("--max-memory=4GiB", *SOURCE).stdio
    assert client.ok(
        "import scipy.special; assert scipy.special.gamma(5) == 24; check()", timeout_ms=200_000
    ).startswith(expected)
    assert "the limit is 4096 MiB" in client.run("low += [np.empty(2**29, 'u1') for _ in range(4)]")


@pytest.mark.parametrize(
    "code",
    [
        "bytearray(500_000_000)",
        # C code that does not check what `malloc` returned.
        "import ctypes; ctypes.memset((ctypes.CDLL(None).malloc(500_000_000) or 0) + 400_000_000, 1, 8)",
        "import io, pandas as pd; pd.read_csv(io.BytesIO(b'1,2,3,4\\n' * 12_000_000), low_memory=False)",
    ],
    ids=["python", "unchecked", "read_csv"],
)
def test_running_out_of_memory_names_the_limit_and_a_way_out(serve, code):
    client = serve("--max-memory=300MiB", *SOURCE).stdio
    client.ok("x = 41")
    reply = client.run(code, timeout_ms=200_000)
    assert "the limit is 300 MiB (--max-memory)" in reply and "`chunksize`" in reply
    assert client.ok("x + 1") == "42"


def test_a_time_out_suggests_more_time(client):
    reply = client.run("while True: pass", timeout_ms=200)
    assert "pass a larger `timeout_ms` (at most 600000), or `background`" in reply


@pytest.mark.parametrize("fault", [r'"\ud83d"', r'"\udc00 "', "NaN", '"a\tb"', "1e999", "[" * 200 + "]" * 200])
@pytest.mark.parametrize("id_is_last", [False, True])
def test_a_request_that_cannot_be_parsed_gets_an_error_with_its_id(any_client, fault, id_is_last):
    number = next(any_client.ids)
    any_client.inbox[number]
    fields = [
        f'"id" : {number}',
        f'"jsonrpc":"2.0","method":"tools/call","params":{{"id":0,"arguments":{{"code":{fault}}}}}',
    ]
    any_client.send_bytes(f"{{{','.join(fields[::-1] if id_is_last else fields)}}}".encode())
    error = any_client.wait(number)["error"]
    assert (error["code"], "half of a surrogate pair" in error["message"]) == (-32700, "\\ud" in fault)


def test_each_request_of_a_batch_that_cannot_be_parsed_gets_an_error(server):
    batch = [{"jsonrpc": "2.0", "id": name, "method": "ping", "params": {"text": "\ud83d"}} for name in ["a", 2]]
    answer = request(server.port, "POST", "/mcp", json.dumps(batch).encode())
    assert [error["id"] for error in answer.json()] == ["a", 2]
