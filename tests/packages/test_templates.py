"""A session that starts from a template with imports made cannot be told from one that made them."""

import contextlib
import itertools
import json
import tomllib

import psutil
import pytest
from harness import ROOT, Server, command
from harness.packages import Index

# A module is older than the session if the session's first cell finds it frozen.
WAS_PRELOADED = "import gc; not any(thing is vars({}) for thing in gc.get_objects())"
ANALYSIS = """import pandas as pd
import matplotlib.pyplot as plt
import os, warnings
frame = pd.DataFrame({"k": list("aab"), "n": [2**31, 2**31, 1]})
frame.plot()
print(plt.get_fignums(), os.listdir(), sorted(globals()), len(warnings.filters))
frame.groupby("k").sum()"""
LOOKS = """pass
import json, os, site, sys
missed = []
class Last:
    find_spec = lambda name, path=None, target=None: missed.append(name)
sys.meta_path.append(Last)
import {}
installed = [name.removesuffix('.py') for name in os.listdir(site.getsitepackages()[0])]
print(json.dumps(dict(missed=missed, imported=list(sys.modules), installed=installed)))"""
names = (f"s{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def preloaded(tmp_path_factory):
    flags = ["--preload", "pandas,matplotlib.pyplot", "--preload", "six", "--timeout", "200000"]
    flags += ["--stdio", "--streamable", "--port", "0"]
    with Server(*flags, cwd=tmp_path_factory.mktemp("preloaded")) as server:
        server.logs("a template is ready for PIL, matplotlib, numpy, pandas, six")
        yield server


def fresh(server, code, **arguments):
    return server.stdio.ok(code, session=next(names), **arguments)


def test_only_a_cell_that_begins_with_the_import_finds_it_made(preloaded):
    assert fresh(preloaded, "import six\n" + WAS_PRELOADED.format("six")) == "True"
    assert fresh(preloaded, "pass\nimport six\n" + WAS_PRELOADED.format("six")) == "False"
    assert fresh(preloaded, "import sys; {'six', 'pandas', 'numpy'} & set(sys.modules)") == "set()"


@pytest.mark.parametrize(
    "opening",
    [
        "import matplotlib.pyplot as plt\nimport numpy as np\nimport pandas as pd",
        "import os, sys\nimport pandas\n%matplotlib inline\nfrom matplotlib import pyplot",
        '#!/usr/bin/env python\n"""What this does."""\n\n  # First:\nimport pandas, matplotlib.pyplot',
    ],
)
def test_cells_as_models_write_them_find_their_imports_made(preloaded, opening):
    for module in ["pandas", "matplotlib.pyplot"]:
        assert fresh(preloaded, f"{opening}\nimport sys\n" + WAS_PRELOADED.format(f"sys.modules[{module!r}]")) == "True"


@pytest.mark.parametrize("opening", ["import joblib", "import warnings; warnings.simplefilter('ignore')"])
def test_imports_whose_order_could_matter_are_made_in_the_cells_order(preloaded, opening):
    assert fresh(preloaded, f"{opening}\nimport pandas\n" + WAS_PRELOADED.format("pandas")) == "False"


def test_an_import_after_one_that_fails_is_not_made(preloaded):
    assert preloaded.stdio.run("import no_such_module\nimport pandas", session="failed").is_error
    assert preloaded.stdio.ok("import sys; 'pandas' in sys.modules", session="failed") == "False"


def test_a_session_that_has_only_imported_moves_to_a_template(preloaded):
    def cells(first):
        session = next(names)
        for code in [first, "import numpy as np\nfrom os import sep"]:
            preloaded.stdio.ok(code, session=session)
        made_ahead = preloaded.stdio.ok("import pandas\n" + WAS_PRELOADED.format("pandas"), session=session)
        assert "undone" in preloaded.stdio.run("import os; os.abort()", session=session)
        return made_ahead, preloaded.stdio.run("print(sorted(globals()), json.dumps(sep)); 1 / 0", session=session)

    (moved, result), (stayed, plain) = cells("import json"), cells("import json; pass")
    assert (moved, stayed) == ("True", "False")
    assert result == plain
    assert '"/"' in result and "<cell-4>" in result


@pytest.mark.parametrize("tool", ["run_code", "pyodide_execute"])
def test_other_servers_tools_find_their_imports_made(preloaded, tool):
    client = preloaded.connect("streamable").initialize()
    assert "True" in client.call(tool, code="import pandas\n" + WAS_PRELOADED.format("pandas"))
    client.close()


def test_the_packages_that_are_taken_in_any_order_do_not_look_for_one_another(serve):
    """If one did, its results could depend on whether the other was imported first."""
    table = tomllib.loads((ROOT / "pyodide-packages/imports.toml").read_text())["any_order"]
    server, missed, installed = serve("--timeout", "200000", "--max-output", "99999"), {}, set()
    for module, brought in table.items():
        found = json.loads(fresh(server, LOOKS.format(module)))
        assert set(brought) <= set(found["imported"])
        missed[module] = set(found["missed"])
        installed |= set(found["installed"])
    # scikit-learn binds pandas to a name that it never uses.
    assert {module: names & installed for module, names in missed.items() if names & installed} == {
        "sklearn": {"pandas"}
    }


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


def test_templates_are_learnt_from_sessions_and_survive_a_kill(serve, no_images):
    server = serve("--timeout", "200000", *no_images)
    cell = "import joblib.secret_name\n"
    assert server.stdio.run(cell).is_error
    server.logs("a template is ready for joblib")
    assert "secret_name" not in server.log
    assert fresh(server, "import joblib\n" + WAS_PRELOADED.format("joblib")) == "True"
    for process in server.children("__template"):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert fresh(server, "import joblib\n" + WAS_PRELOADED.format("joblib")) == "True"


@pytest.mark.parametrize(("package", "generator"), [("dice", "rng"), ("sympy", "core.random.rng")])
@pytest.mark.subset(keep=lambda package: package == "dice")
def test_a_generator_that_seeded_itself_is_fresh_too(serve, no_images, package, generator):
    with Index() as index:
        index.add("dice", files={"dice/__init__.py": "import random; rng = random.Random()"})
        source = ["--index-url", index.url, *no_images] if package == "dice" else []
        server = serve("--preload", package, "--timeout", "200000", *source)
        server.logs(f"a template is ready for {package}")
        assert fresh(server, f"import {package}\n" + WAS_PRELOADED.format(package)) == "True"
        draw = f"import {package}; {package}.{generator}.random()"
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
