"""Code written for a desktop or a notebook gives the same result here."""

import tomllib
from pathlib import Path

import pytest

CASES = tomllib.loads(Path(__file__).with_name("python-cases.toml").read_text(encoding="utf-8"))["case"]


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_case(client, case):
    # With an empty cache, a package's modules are compiled as they are imported.
    options = {"timeout_ms": 200_000} if case.get("packages") else {}
    reply = [client.run(code, **options) for code in case["calls"]][-1]
    assert reply.is_error == case.get("error", False), reply
    for text in case.get("expect", []):
        assert text in reply, reply
    for text in case.get("absent", []):
        assert text not in reply, reply
    assert len(reply.images) == case.get("images", 0), reply
