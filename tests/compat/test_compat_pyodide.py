"""mcp-pyodide's contract."""

import base64
import json
import wave

import pytest
from harness import Stateless
from harness.contracts import PIXEL, signatures, started


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pyodide")
    (folder / "media/sub").mkdir(parents=True)
    for path in (folder / "media/dot.png", folder / "outside.png"):
        path.write_bytes(base64.b64decode(PIXEL))
    (folder / "media/fake.png").write_text("words")
    with wave.open(str(folder / "media/beep.wav"), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(80))
    flags = ["--tools", "pyodide", "-v", "media:/mnt/media:ro", "--offline", "--stdio", "--streamable", "--port", 0]
    with started(folder, *flags, PYODIDE_DATA_DIR="shared") as server:
        yield server


@pytest.fixture
def client(server):
    return server.stdio


def execute(client, code, timeout=120_000):
    return client.call("pyodide_execute", code=code, timeout=timeout)


def test_the_tools(client):
    read = {"mountName": "string", "imagePath": "string"}
    assert signatures(client) == {
        "pyodide_execute": {"code": "string", "timeout?": "number"},
        "pyodide_install-packages": {"package": "string"},
        "pyodide_get-mount-points": {},
        "pyodide_list-mounted-directory": {"mountName": "string"},
        "pyodide_read-image": read,
        "pyodide_read-media": read,
    }


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("1 + 1", "2"),
        ("'a\\n'", "a\n"),
        ("x = 1", "None"),
        ("import sys; print('a'); print('b', file=sys.stderr); [1, 'c']", "Output:\na\nb\nResult:\n[1, 'c']"),
        ("import asyncio; await asyncio.sleep(0, __name__)", "__main__"),
        ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A", "True"),
    ],
)
def test_results(client, code, expected):
    reply = execute(client, code)
    assert (reply, reply.is_error) == (expected, False)


def test_a_failure(client):
    reply = execute(client, "print('so far'); 1 / 0")
    assert reply.is_error
    assert reply.startswith("Error: Traceback")
    assert reply.endswith("ZeroDivisionError: division by zero\nOutput:\nso far")
    assert client.call("pyodide_execute") == "Error: `code` is required"


def test_globals_are_fresh_and_files_stay(client):
    client.ok("native = 1")
    assert execute(client, "mine = open('kept', 'w').write('abc'); mine") == "3"
    assert execute(client, "{'mine', 'native'} & set(globals()), open('kept').read()") == "(set(), 'abc')"
    assert client.ok("native, 'mine' in globals()") == "(1, False)"


def test_files_stay_for_requests_with_no_connection(server):
    execute(Stateless(server.port), "open('kept', 'w').write('over http')")
    assert execute(Stateless(server.port), "open('kept').read()") == "over http"


@pytest.mark.parametrize(("arguments", "limit"), [({}, 5000), ({"timeout": 100}, 100)])
def test_the_time_limit(client, arguments, limit):
    reply = client.call("pyodide_execute", code="import time; time.sleep(600)", **arguments)
    assert reply.is_error
    assert reply.startswith(f"Error: Execution timeout. Timed out after {limit} ms.")


def test_installing(client):
    present = "import os; [os.path.exists(f'/lib/python3.14/site-packages/{n}') for n in ('six.py', 'idna')]"
    assert execute(client, present) == "[False, False]"
    reply = client.call("pyodide_install-packages", package="six  idna")
    assert (reply, reply.is_error) == ("Successfully installed six\nSuccessfully installed idna", False)
    assert execute(client, present) == "[True, True]"

    reply = client.call("pyodide_install-packages", package="six ./missing-1-py3-none-any.whl")
    failure, success = reply.splitlines()
    assert reply.is_error
    assert failure.startswith("Error: Failed to install ./missing-1-py3-none-any.whl: ")
    assert success == "Successfully installed six"
    assert "`package` is required" in client.call("pyodide_install-packages", package=" ")


def test_host_paths_are_given_on_stdio_only(server, client):
    points = [{"name": "data", "mountPoint": "/mnt/data"}, {"name": "media", "mountPoint": "/mnt/media"}]
    assert json.loads(Stateless(server.port).call("pyodide_get-mount-points")) == points
    points[0]["hostPath"], points[1]["hostPath"] = str(server.folder / "shared"), str(server.folder / "media")
    assert json.loads(client.call("pyodide_get-mount-points")) == points


def test_listing(client):
    def listing(name):
        return client.call("pyodide_list-mounted-directory", mountName=name)

    assert listing("media") == "FILE: beep.wav\nFILE: dot.png\nFILE: fake.png\nDIR: sub"
    assert listing("data") == "(empty folder)"
    execute(client, "open('/mnt/data/made', 'w').close()")
    assert listing("data") == "FILE: made"
    assert listing("other") == "Error: Mount point not found: other; there are: data, media"


@pytest.mark.parametrize("tool", ["pyodide_read-image", "pyodide_read-media"])
def test_media(client, tool):
    def read(path):
        return client.call(tool, mountName="media", imagePath=path)

    for path in ("dot.png", "/dot.png", "/mnt/media/dot.png"):
        assert read(path).blocks == [{"type": "image", "data": PIXEL, "mimeType": "image/png"}]
    assert [(block["type"], block["mimeType"]) for block in read("beep.wav").blocks] == [("audio", "audio/wav")]
    for path, cause in {"../outside.png": "outside", "fake.png": "not PNG", "sub": "folder", "x": "No such"}.items():
        reply = read(path)
        assert reply.is_error
        assert cause in reply.removeprefix(f"Error: cannot read {path}: ")


def test_files_are_resources(client):
    uri = "file:///mnt/media/dot.png"
    assert uri in [resource["uri"] for resource in client.rpc("resources/list")["result"]["resources"]]
    [content] = client.rpc("resources/read", {"uri": uri})["result"]["contents"]
    assert (content["blob"], content["mimeType"]) == (PIXEL, "image/png")
