"""python-executor's contract."""

import pytest
from harness.contracts import signatures, started
from harness.site import site


@pytest.fixture(scope="module")
def web():
    with site() as web:
        yield web


@pytest.fixture(scope="module")
def client(tmp_path_factory, web):
    flags = ["--tools", "scraper", "--allow-host", f"localhost:{web.port}", "--timeout", 200_000]
    with started(tmp_path_factory.mktemp("scraper"), *flags) as server:
        yield server.stdio


def execute(client, code, **arguments):
    reply = client.call("python-scraper-executor", code=code, **arguments)
    return reply, reply.is_error


def test_the_tool(client):
    assert signatures(client) == {"python-scraper-executor": {"code": "string", "libraries?": "array"}}


def test_it_runs_as_a_script_with_combined_output(client):
    code = "import atexit, sys\natexit.register(print, 'c')\nif __name__ == '__main__': print(__file__)\n"
    code += "print('a', file=sys.stderr); print('b'); 'not shown'"
    assert execute(client, code) == ("script.py\na\nb\nc\n", False)


def test_each_call_is_fresh(client):
    code = "import os; print(os.path.exists('/lib/python3.14/site-packages/six.py'), os.listdir()); open('f', 'w')"
    assert execute(client, code, libraries=["six"]) == ("True []\n", False)
    assert execute(client, code) == ("False []\n", False)


def test_failures(client):
    text, is_error = execute(client, "print('so far')\n1 / 0")
    assert is_error
    assert text.startswith('so far\nTraceback (most recent call last):\n  File "script.py", line 2')
    assert execute(client, "print('a'); raise SystemExit(3)") == ("a\n[Exit status 3]", True)
    assert execute(client, "print('a'); raise SystemExit(0)") == ("a\n", False)


def test_a_library_is_a_requirement_and_nothing_else(client):
    text, is_error = execute(client, "print('RAN')", libraries=["six; echo hello"])
    assert is_error
    assert text.startswith("Error: the libraries were not installed")
    assert "RAN" not in text


def test_scraping(client, web):
    code = f"""
import requests
from bs4 import BeautifulSoup
def page(path): return BeautifulSoup(requests.get({web.url!r} + path).text, 'html.parser')
print([page(link['href']).h1.text for link in page('/').select('a')])"""
    assert execute(client, code, libraries=["requests", "beautifulsoup4"]) == ("['Alpha', '東京']\n", False)
