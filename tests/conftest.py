import contextlib

import pytest
from harness import Server
from harness.packages import SOURCE, cache_without_packages
from harness.stores import Folder, Minio

ALL_TRANSPORTS = ["--stdio", "--sse", "--streamable", "--port", "0"]


def pytest_collection_modifyitems(items):
    """These tests wait for a build, during which the others can run."""
    items.sort(key=lambda item: item.path.name != "test_upgrades.py")


@pytest.fixture
def serve(request, tmp_path):
    """Starts servers that end with the test.

    Warming up takes seconds of processor time, which most tests would not outlast. So these servers do it only if the
    test is marked `warms_up` or uses `no_images`. Those that several tests share always do.
    """
    warms_up = request.node.get_closest_marker("warms_up") or "no_images" in request.fixturenames
    flags = [] if warms_up else ["--no-warm-up"]
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Server(*arguments, *flags, **{"cwd": tmp_path, **options})
        )


@pytest.fixture
def no_images(tmp_path):
    """Flags for a server that has no template but the plain one, whatever other tests have left in the cache."""
    return ["--cache-dir", cache_without_packages(tmp_path / "cache-without-images")]


@pytest.fixture
def store(tmp_path):
    return Folder(tmp_path / "state")


@pytest.fixture
def desktop(serve, store):
    """Starts a server on stdio, each time in the same workspace and store."""
    return lambda *flags, **options: serve("--workspace", "work", *store.flags, *flags, **options)


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as minio:
        yield minio


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server on every transport, for tests that need no flags."""
    with Server(*ALL_TRANSPORTS, *SOURCE, cwd=tmp_path_factory.mktemp("server")) as server:
        server.stdio.initialize()
        yield server


@pytest.fixture
def client(server):
    """A connection of its own, and so a new default session."""
    client = server.connect("streamable").initialize()
    yield client
    client.close()


@pytest.fixture(params=["stdio", "sse", "streamable"])
def transport(request):
    return request.param


@pytest.fixture
def any_client(server, transport):
    """A new default session on each transport in turn."""
    client = server.connect(transport)
    yield client if transport == "stdio" else client.initialize()
    client.manage("close") if transport == "stdio" else client.close()
