"""`run_python` behaves like a notebook cell."""

import re

import pytest
from harness import eventually

REPLIES = {
    "pass": "(no output)",
    "": "(no output)",
    "None": "(no output)",
    "6 * 7": "42",
    "6 * 7;  # quiet": "(no output)",
    "'é;'": "'é;'",
    "print('a', end=''); print('b'); print(); print('c', end='')": "ab\n\nc",
    "print('a\\r\\nb\\0')": "a\r\nb\0\n",
    "import sys; print('out'); print('err', file=sys.stderr); 3": "out\n[stderr]\nerr\n3",
    "import os; os.write(1, b'\\xe6\\x9d'); os.write(1, b'\\xb1\\xff');": "東\ufffd",
    "print('\\ud800')": "\\ud800\n",
    "import __main__; a = 5; __main__.a, __name__": "(5, '__main__')",
    "import asyncio\nawait asyncio.sleep(0.01, 'woke')": "'woke'",
    "async def f(): return 1\ntype(c := f()).__name__, c.close()": "('coroutine', None)",
    "x = 1\r\nif x:\r\n    y = 2\r\ny": "2",
    "import sys; sys.exit()": "(no output)",
    "[name for name in dir() if not name.startswith('__')]": "[]",
}


@pytest.mark.parametrize("code", REPLIES)
def test_reply(client, code):
    assert client.ok(code) == REPLIES[code]


def test_state_lasts(any_client):
    any_client.ok("import math\ndef f(): return math.floor(x)\nx = 41.5\nopen('kept', 'w').write('file')")
    assert any_client.ok("f() + 1, open('kept').read()") == "(42, 'file')"
    assert any_client.ok("_[0]") == "42"


def test_future_imports_last(client):
    client.ok("from __future__ import annotations")
    assert client.ok("def f(a: int): pass\nf.__annotations__") == "{'a': 'int'}"


def test_context_lasts_through_cells_that_await(client):
    client.ok("import asyncio, decimal\nawait asyncio.sleep(0)\ndecimal.setcontext(decimal.Context(prec=3))")
    assert client.ok("str(decimal.Decimal(1) / 3)") == "'0.333'"


@pytest.mark.parametrize("moment", ["select", "get_map"])
def test_the_loop_wakes_for_a_thread_that_had_its_turn_just_before_the_loop_slept(client, moment):
    code = f"""
import asyncio, sys, threading
loop = asyncio.get_running_loop()
woken = loop.create_future()

def give_way(frame, event, _):
    if event == "call" and frame.f_code.co_name == {moment!r}:
        sys.setprofile(None)
        waker = threading.Thread(target=loop.call_soon_threadsafe, args=(woken.set_result, 42))
        waker.start()
        waker.join()

async def sleep():
    sys.setprofile(give_way)
    return await woken

await sleep()"""
    assert client.ok(code) == "42"


def test_a_traceback_shows_the_users_lines_across_cells(client):
    client.ok("def ratio(n):\n    return 1 / n")
    reply = client.run("print('before')\nratio(0)")
    assert reply.is_error
    assert reply == (
        "before\n"
        "Traceback (most recent call last):\n"
        '  File "<cell-2>", line 2, in <module>\n    ratio(0)\n    ~~~~~^^^\n'
        '  File "<cell-1>", line 2, in ratio\n    return 1 / n\n           ~~^~~\n'
        "ZeroDivisionError: division by zero\n"
    )


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("def f(:", "SyntaxError: invalid syntax"),
        ("return 1", "SyntaxError: 'return' outside function"),
        ("import asyncio\nawait asyncio.sleep(0)\n{}['k']", "KeyError: 'k'"),
        ("try: 1/0\nexcept Exception as e: raise ValueError('v') from e", "ValueError: v"),
        ("class A:\n    def __repr__(self): raise OSError('r')\nA()", "OSError: r"),
        ("import time; time.sleep(-1)", "ValueError: sleep length must be non-negative"),
        ("class E(Exception):\n    def __str__(self): raise SystemExit\nraise E", "<exception str() failed>"),
    ],
)
def test_a_traceback_shows_none_of_our_lines(client, code, ending):
    reply = client.run(code)
    assert reply.is_error
    assert reply.partition("[This session is new")[0].rstrip().endswith(ending)
    assert set(re.findall(r'File "(.*?)"', reply)) == {"<cell-1>"}


def test_a_failed_exit_is_an_error_that_keeps_the_session(client):
    reply = client.run("import sys; k = 41; sys.exit(3)")
    assert reply.is_error
    assert "status 3" in reply
    assert client.ok("k + 1") == "42"


def test_closed_streams_come_back(client):
    client.ok("import sys; sys.stdout.close(); sys.stderr.close()")
    assert client.ok("print('heard')") == "heard\n"


def test_long_output_keeps_its_head_and_tail_and_the_traceback(serve):
    client = serve("--max-output", "1000").stdio
    assert client.ok("print('é' * 999)") == "é" * 999 + "\n"
    assert client.ok("print('a' * 500 + 'b' * 10**7 + 'c' * 499)") == (
        f"{'a' * 500}\n[... 10000000 characters cut ...]\n{'c' * 499}\n"
        "[The whole output is in /home/pyodide/.output/1.txt]"
    )
    reply = client.run("print('x' * 5000); 1/0")
    shown = reply.removesuffix("[The whole output is in /home/pyodide/.output/2.txt]")
    assert shown.endswith("ZeroDivisionError: division by zero\n")
    assert len(shown) < 1100


def test_the_description_states_the_real_limits(serve):
    client = serve("--timeout", "1234", "--max-memory", "300MiB", "--max-output", "777").stdio
    description = client.tools()["run_python"]["description"]
    assert all(limit in description for limit in ["1234 ms", "300 MiB", "777 characters"])
    assert len(description) < 2048


def test_what_a_session_does_between_calls_leaves_no_trace(client):
    client.ok("""
import gc, io, os, sys
os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 1)
sys.stdout, free = io.StringIO(), os.dup(0)
os.close(free)
gc.disable()""")
    eventually(lambda: re.search("idle for [1-9]", client.manage("list")))
    seen = "open('log').read(), sys.stdout.getvalue(), gc.isenabled(), sys._getframe().f_code.co_filename"
    assert client.ok(f"os.dup(0) == free, {seen}") == "(True, '', '', False, '<cell-2>')"
