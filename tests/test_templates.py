"""A session that starts from a template with imports made cannot be told from one that made them."""

import contextlib
import itertools

import psutil
import pytest
from harness import Server, command

# A module is older than the session if the session's first cell finds it frozen.
WAS_PRELOADED = "import gc; not any(thing is vars({}) for thing in gc.get_objects())"
ANALYSIS = """import pandas as pd
import matplotlib.pyplot as plt
import os, warnings
frame = pd.DataFrame({"k": list("aab"), "n": [2**31, 2**31, 1]})
frame.plot()
print(plt.get_fignums(), os.listdir(), sorted(globals()), len(warnings.filters))
frame.groupby("k").sum()"""
names = (f"s{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def preloaded(tmp_path_factory):
    flags = ["--preload", "pandas,matplotlib.pyplot", "--preload", "six", "--timeout", "200000"]
    with Server(*flags, cwd=tmp_path_factory.mktemp("preloaded")) as server:
        server.logs("a template is ready for", times=4)
        yield server


def fresh(server, code, **arguments):
    return server.stdio.ok(code, session=next(names), **arguments)


def test_only_a_cell_that_begins_with_the_import_finds_it_made(preloaded):
    assert fresh(preloaded, "import six\n" + WAS_PRELOADED.format("six")) == "True"
    assert fresh(preloaded, "pass\nimport six\n" + WAS_PRELOADED.format("six")) == "False"
    assert fresh(preloaded, "import sys; {'six', 'pandas', 'numpy'} & set(sys.modules)") == "set()"


def test_results_are_the_same(preloaded):
    warm, plain = fresh(preloaded, ANALYSIS), fresh(preloaded, "pass\n" + ANALYSIS)
    assert "4294967296" in warm
    assert (warm, warm.images) == (plain, plain.images)
    assert len(warm.images) == 1


def test_random_state_is_fresh(preloaded):
    draw = (
        "import pandas, numpy, random, tempfile\n"
        "print(numpy.random.rand(), random.random(), tempfile.mktemp(), pandas.Series(range(10**6)).sample().item())"
    )
    assert not set(fresh(preloaded, draw).split()) & set(fresh(preloaded, draw).split())


@pytest.mark.parametrize(
    ("code", "packages"),
    [
        ("", ["six==1.16.0"]),
        ("%pip install six==1.16.0\n", []),
        ("# /// script\n# dependencies = ['six==1.16.0']\n# ///\n", []),
    ],
)
def test_a_pinned_version_still_installs(preloaded, code, packages):
    assert fresh(preloaded, code + "import six; six.__version__", packages=packages).endswith("'1.16.0'")
    assert fresh(preloaded, "import six; six.__version__") == "'1.17.0'"


def test_nothing_that_a_session_does_reaches_the_template(preloaded):
    fresh(preloaded, "import six; six.mark = 1; open(six.__file__, 'w').write('')")
    assert fresh(preloaded, "import six; hasattr(six, 'mark'), open(six.__file__).read(11)") == "(False, '# Copyright')"


def test_the_first_call_can_be_undone(preloaded):
    assert "undone" in preloaded.stdio.run("import six, os; os.abort()", session="undone")
    assert preloaded.stdio.ok("import sys; 'six' in sys.modules", session="undone") == "False"


def test_templates_are_learnt_from_sessions_and_survive_a_kill(serve):
    server = serve("--timeout", "200000")
    cell = "import joblib.secret_name\n"
    assert server.stdio.run(cell).is_error
    server.logs("a template is ready for joblib")
    assert "secret_name" not in server.log
    assert fresh(server, "import joblib\n" + WAS_PRELOADED.format("joblib")) == "True"
    for process in server.children("__template"):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert fresh(server, "import joblib\n" + WAS_PRELOADED.format("joblib")) == "False"


def test_a_generator_that_seeded_itself_is_fresh_too(serve):
    server = serve("--preload", "sympy", "--timeout", "200000")
    server.logs("a template is ready for sympy")
    assert fresh(server, "import sympy\n" + WAS_PRELOADED.format("sympy")) == "True"
    draw = "import sympy; sympy.core.random.rng.random()"
    assert fresh(server, draw) != fresh(server, draw)


def test_an_import_that_prints_is_left_to_each_session(serve):
    server = serve("--preload", "this")
    server.logs("cannot preload this: importing it prints")
    assert "Beautiful is better" in server.stdio.ok("import this")


def test_any_package_can_be_preloaded_by_its_name(serve):
    server = serve("--preload", "cowsay")
    server.logs("a template is ready for cowsay")
    assert fresh(server, "pass\nimport cowsay; cowsay.__name__") == "'cowsay'"


def test_a_malformed_name_stops_the_start():
    assert "without versions" in command("--preload", "pandas==3").stderr
    assert "is for serving" in command("run", "--preload", "pandas", "-c", "1").stderr
