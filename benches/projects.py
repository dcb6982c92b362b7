"""Runs the test suites of well-known packages in a child Python here, and in native CPython. Run it with
benches/run projects.

Each is installed at run time, and its wheel holds its tests. The exit status is 1 if any test's outcome differs.
"""

import collections
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from harness import TOOLS, Server

# Some tests run only where numpy can be imported, as it always can in the sandbox.
HELPERS = ["pytest==9.0.2", "numpy==2.4.3"]
# By requirement: the modules that hold its tests.
SUITES = {
    "toolz==1.1.0": ["toolz"],
    "mpmath==1.3.0": ["mpmath.tests"],
    "networkx==3.6.1": [f"networkx.{part}" for part in ["classes", "generators", "readwrite", "utils", "tests"]],
}
LONGEST_MS = 1_800_000


def pytest_words(modules: list[str], report: object) -> list[str]:
    return ["-m", "pytest", "-q", "-p", "no:cacheprovider", f"--junit-xml={report}", "--pyargs", *modules]


def outcomes(report: Path) -> dict[str, str]:
    """By test."""
    found = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}::{case.get('name')}"
        found[name] = next((part.tag for part in case if part.tag in ("failure", "error", "skipped")), "passed")
    return found


def run_natively(requirement: str, modules: list[str], folder: Path) -> dict[str, str]:
    subprocess.run([TOOLS / "peers/bin/python", "-m", "venv", folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", *HELPERS, requirement], check=True)
    # Tests get the same names as in the sandbox only if their package is outside the working folder.
    (empty := folder / "empty").mkdir()
    subprocess.run([python, *pytest_words(modules, folder / "native.xml")], cwd=empty, stdout=subprocess.DEVNULL)
    return outcomes(folder / "native.xml")


def run_here(requirement: str, modules: list[str], folder: Path) -> dict[str, str]:
    with Server(f"--max-timeout={LONGEST_MS}", cwd=folder) as server:
        server.stdio.ok(f"%pip install --no-deps {requirement}\n%pip install {' '.join(HELPERS)}")
        command = " ".join(pytest_words(modules, "/mnt/data/here.xml"))
        call = server.stdio.start_call("run_python", code=f"!python {command}", timeout_ms=LONGEST_MS)
        server.stdio.inbox[call].get()
    return outcomes(folder / "data/here.xml")


def main() -> int:
    differences = 0
    for requirement, modules in SUITES.items():
        if sys.argv[1:] and requirement.partition("=")[0] not in sys.argv[1:]:
            continue
        results = []
        with tempfile.TemporaryDirectory() as folder:
            for where, run in [("natively", run_natively), ("here", run_here)]:
                began = time.monotonic()
                results.append(run(requirement, modules, Path(folder)))
                counts = dict(collections.Counter(results[-1].values()))
                print(f"{requirement} {where}: {counts}, in {time.monotonic() - began:.0f} s", flush=True)
        native, here = results
        for test in sorted(native.keys() | here.keys()):
            if native.get(test) != here.get(test):
                differences += 1
                print(f"  {test}: natively {native.get(test)}, here {here.get(test)}")
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
