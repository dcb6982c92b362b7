import pytest
from harness import Server

ARRAYS = """import array, io, pickle, numpy as np, pandas as pd
big = np.full(2, 2**30, np.int32)
positions = pd.Index([0, 1]).get_indexer([1, 1]) * 2**30"""


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    """A client whose session has `big`, an array of the user's int32, and `positions`, one of a library's `intp`."""
    with Server("--no-warm-up", cwd=tmp_path_factory.mktemp("integers")) as server:
        client = server.stdio.initialize()
        client.ok(ARRAYS, timeout_ms=240_000)
        yield client
