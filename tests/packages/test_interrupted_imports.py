"""An import that a time-out or an interrupt meets is finished or undone, and never left half made."""

import pytest
from harness.packages import wheel

USE = "import numpy as np, pandas as pd\nkept, int(pd.DataFrame({'a': np.arange(4)}).a.sum())"


@pytest.mark.parametrize("flags", [[], ["--no-fork"]], ids=["fork", "no-fork"])
def test_the_next_import_of_pandas_works(serve, flags, full):
    client = serve(*flags).stdio.initialize()
    for number, timeout in enumerate([30, 200, 700] if full or not flags else [200]):
        client.ok("kept = 41", session=f"s{number}")
        assert "Timed out" in client.run("import pandas\nwhile True: pass", timeout_ms=timeout, session=f"s{number}")
        assert client.ok(USE, timeout_ms=240_000, session=f"s{number}") == "(41, 6)"


def install(client, body):
    filename, content = wheel("slow", files={"slow/part.py": body})
    client.ok(f"open({filename!r}, 'wb').write({content!r})\n%pip install {filename}\nkept = 41")


def test_the_interrupt_comes_at_the_end_of_the_import(client):
    install(client, "import time; time.sleep(1.2); DONE = True")
    reply = client.run("before = 1\nimport slow.part\nafter = 1", timeout_ms=200)
    assert "KeyboardInterrupt" in reply and "keeps its state" in reply
    assert client.ok("import sys; sys.modules['slow.part'].DONE, before, 'after' in dir()") == "(True, 1, False)"


def test_an_import_that_never_ends_is_undone(client):
    install(client, "while True: pass")
    assert "undone" in client.run("kept = 0\nimport slow.part", timeout_ms=200)
    assert client.ok("kept") == "41"


def test_the_users_own_module_and_a_package_that_is_run_are_interrupted_at_once(client):
    install(client, "while True: pass")
    client.ok("open('mine.py', 'w').write('while True: pass')")
    for code in ("import mine", "import runpy; runpy.run_module('slow.part')"):
        assert "keeps its state" in client.run(code, timeout_ms=300)
