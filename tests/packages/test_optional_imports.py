"""A library that only looks for a package of the data stack finds it, whatever the order of imports."""

import io
import tomllib
import zipfile

import openpyxl
import pytest
from harness import ROOT, command
from harness.packages import SOURCE, Index, cache_without_packages, wheel
from openpyxl.drawing.image import Image
from PIL import Image as Picture

LOOKS = {
    "try": "try: import lxml.etree\nexcept ImportError: FOUND = False\nelse: FOUND = True",
    "suppress": "import contextlib\nFOUND = False\nwith contextlib.suppress(Exception): import lxml; FOUND = True",
    "find_spec": "import importlib.util\nFOUND = importlib.util.find_spec('lxml') is not None",
    "find_spec of a submodule": "import importlib.util\nFOUND = importlib.util.find_spec('PIL.Image') is not None",
    "import_module": "import importlib\nFOUND = bool(importlib.import_module('lxml.html'))",
    "version": "import importlib.metadata\nFOUND = importlib.metadata.version('Pillow').startswith('12')",
    "one distribution": "import importlib.metadata as m\nFOUND = len(list(m.distributions(name='lxml'))) == 1",
}
EDIT = "import openpyxl\nbook = openpyxl.load_workbook('/mnt/data/book.xlsx'); book.active['A1'] = 1"
SAVE = "book.save('/mnt/data/book.xlsx')"


def install_library(client, source):
    filename, content = wheel("library", files={"library/__init__.py": source})
    client.ok(f"open({filename!r}, 'wb').write({content!r})\n%pip install ./{filename}")


@pytest.fixture
def workbook(tmp_path):
    """A workbook with one picture, in a folder of its own."""
    (tmp_path / "data").mkdir()
    Picture.new("L", (2, 2)).save(picture := io.BytesIO(), "PNG")
    book = openpyxl.Workbook()
    book.active.add_image(Image(picture), "B2")
    book.save(path := tmp_path / "data/book.xlsx")
    return path


def pictures_in(path):
    return sum(name.startswith("xl/media/") for name in zipfile.ZipFile(path).namelist())


@pytest.mark.parametrize("way", LOOKS)
def test_each_way_of_looking_finds_it(client, way):
    install_library(client, LOOKS[way])
    assert client.ok("import library; library.FOUND") == "True"


def test_a_look_for_another_package_installs_nothing(client):
    source = "import importlib.util, importlib.metadata as m\n"
    install_library(client, source + "FOUND = importlib.util.find_spec('sympy'), list(m.distributions(name='sympy'))")
    assert client.ok("import library; library.FOUND") == "(None, [])"


def test_a_users_import_installs_the_same_package_for_each_module_of_the_stack():
    tables = tomllib.loads((ROOT / "pyodide-packages/imports.toml").read_text())
    stack = tables["data_stack"]
    assert all(stack[module] == package for module, package in tables["imports"].items() if module in stack)


def test_fetch_takes_what_a_library_looks_for(serve, tmp_path):
    flags = ["--cache-dir", cache_without_packages(tmp_path / "cache")]
    with Index() as index:
        index.add("library", files={"library/__init__.py": "def look():\n    import importlib.util\n"
                                    "    return importlib.util.find_spec('pytz') is not None"})  # fmt: skip
        flags += ["--index-url", index.url]
        assert command("fetch", "library", *SOURCE, *flags).stdout.split()[::2] == ["library", "pytz"]
    (tmp_path / "empty").mkdir()
    client = serve("--offline", "--package-base-url", tmp_path / "empty", *flags).stdio
    assert client.ok("import library; library.look()", packages=["library"]) == "True"


def test_pictures_survive_offline_after_fetch(serve, tmp_path, workbook):
    cache = ["--cache-dir", cache_without_packages(tmp_path / "cache", compiled=True)]
    assert "pillow" in command("fetch", "openpyxl", *SOURCE, *cache).stdout
    (tmp_path / "empty").mkdir()
    client = serve("--offline", "--package-base-url", tmp_path / "empty", "--data-dir", workbook.parent, *cache).stdio
    assert "goes on without" not in client.ok(f"{EDIT}\n{SAVE}", timeout_ms=200_000)
    assert pictures_in(workbook) == 1


def test_without_pillow_each_session_is_told_and_no_picture_is_lost(serve, tmp_path, workbook):
    (tmp_path / "empty").mkdir()
    cache = cache_without_packages(tmp_path / "cache", compiled=True)
    flags = ["--package-base-url", tmp_path / "empty", "--cache-dir", cache]
    before = workbook.read_bytes()
    # This caches openpyxl alone, as `fetch` did in earlier releases.
    serve(*flags).stdio.ok("", packages=["openpyxl"])
    server = serve("--offline", "--data-dir", workbook.parent, *flags)
    for session in "first", "second":
        assert "looked for pillow and goes on without it" in server.stdio.ok(EDIT, session=session, timeout_ms=200_000)
        assert "would lose its pictures" in server.stdio.run(SAVE, session=session)
        server.logs("no template can be made for openpyxl")
    assert workbook.read_bytes() == before
    server.stdio.ok(
        "openpyxl.Workbook().save('new.xlsx'); openpyxl.load_workbook('new.xlsx').save('new.xlsx')", session="first"
    )
