"""Runs a wide part of numpy's and pandas' own tests here and in stock Pyodide. Run it with benches/run suites.

The tests come from the native wheels of the same versions. They are on a mount, so they count as the user's code and
meet every repair. The exit status is 1 if one that stock Pyodide passes fails here, unless suites.toml says why.
"""

import argparse
import collections
import fnmatch
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ROOT, TOOLS, Server

PLAN = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
LOCK = json.loads((ROOT / "pyodide-packages/bundle/pyodide-lock.json").read_text())
VERSIONS = {name: LOCK["packages"][name]["version"] for name in ("numpy", "pandas")}
FOLDER = TOOLS / f"suites-{'-'.join(VERSIONS.values())}"
PEERS = TOOLS / "peers"
SECONDS_A_FILE = 900

# By test: its outcome, and the end of its traceback.
Results = dict[str, tuple[str, str]]


def pip(*arguments: object) -> None:
    options = ["--quiet", "--only-binary=:all:", f"--python-version={LOCK['info']['python']}"]
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *options], check=True)


def provide_suites() -> None:
    if not (FOLDER / "tools").exists():
        for name, version in VERSIONS.items():
            with tempfile.TemporaryDirectory() as scratch:
                pip("download", "--no-deps", f"--dest={scratch}", f"{name}=={version}")
                with zipfile.ZipFile(next(Path(scratch).iterdir())) as wheel:
                    tests = [path for path in wheel.namelist() if "/tests/" in path or path == "pandas/conftest.py"]
                    wheel.extractall(scratch, tests)
                shutil.copytree(Path(scratch, name), FOLDER / f"{name}_suite", dirs_exist_ok=True)
        platform = "--platform=pyemscripten_2026_0_wasm32"
        pip("install", f"--target={FOLDER / 'tools'}", platform, *PLAN["tools"])
    shutil.copy(Path(__file__).with_name("peers") / "run_suite.py", FOLDER / "tools")


def code_for(test_file: str, results: Path) -> str:
    inside = f"/mnt/suites/{results.relative_to(FOLDER)}"
    return f"import runpy; runpy.run_path('/mnt/suites/tools/run_suite.py')['run']({test_file!r}, {inside!r})"


def run_here(test_file: str, results: Path) -> bool:
    """False if the interpreter did not live to the end."""
    limit = SECONDS_A_FILE * 1000
    with Server("-v", f"{FOLDER}:/mnt/suites", "--max-memory=3GiB", f"--timeout={limit}", "--no-checkpoints") as server:
        client = server.stdio.initialize()
        client.ok(code_for(test_file, results), background=True)
        while "has not ended" in (reply := client.call("get_output", wait_ms=60_000)):
            pass
        return not reply.is_error


def run_in_stock(test_file: str, results: Path) -> bool:
    library = test_file.partition("_suite")[0]
    arguments = [PEERS / "node_modules", TOOLS / "wheels", FOLDER, library, code_for(test_file, results)]
    command = [PEERS / "bin/node", ROOT / "benches/peers/node_suite.js", *arguments]
    try:
        return subprocess.run(command, capture_output=True, timeout=SECONDS_A_FILE).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def results_of(side: str, run: Callable[[str, Path], bool], test_file: str, left_out: Iterable[str] = ()) -> Results:
    results = FOLDER / side / f"{test_file.replace('/', '.')}.jsonl"
    results.parent.mkdir(exist_ok=True)
    # A test that has a line in the results is not run.
    results.write_text("".join(json.dumps([test, "left out", ""]) + "\n" for test in left_out))
    # After a crash the file is run again, from the test after that one, for as long as that gets further.
    size_before = results.stat().st_size
    while not run(test_file, results) and results.stat().st_size > size_before:
        size_before = results.stat().st_size
    return {test: (outcome, reason) for test, outcome, reason in map(json.loads, results.read_text().splitlines())}


def explanation(test: str) -> str | None:
    """A name in suites.toml stands for the test with all its parameters, or for all the tests of a class."""
    name = test.partition("[")[0].replace("_suite/", "/").replace("/tests/", "/")
    names = {name, name.rpartition("::")[0]}
    return next((entry["reason"] for entry in PLAN["difference"] if names & set(entry["tests"])), None)


def compare(test_file: str) -> collections.Counter[str]:
    """Stock Pyodide runs only the tests that did not pass here."""
    ours = results_of("ours", run_here, test_file)
    passed = [test for test, (outcome, _) in ours.items() if outcome == "passed"]
    stock = results_of("stock", run_in_stock, test_file, left_out=passed)
    tally = collections.Counter({"passed here": len(passed)})
    for test in [test for test, (outcome, _) in stock.items() if outcome == "passed"]:
        tally[explanation(test) or "UNEXPLAINED"] += 1
        if not explanation(test):
            print(test, " ".join(ours.get(test, ("absent", ""))), end="\n\n", flush=True)
    if not passed:
        tally["UNEXPLAINED"] += 1
        print(f"No test of {test_file} passed here.")
    print(f"{test_file}: {dict(+tally)}", file=sys.stderr, flush=True)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="run only the files with one of these in their path")
    patterns = parser.parse_args().patterns
    provide_suites()
    paths = [str(path.relative_to(FOLDER)) for pattern in PLAN["files"] for path in sorted(FOLDER.glob(pattern))]
    chosen = [path for path in paths if any(fnmatch.fnmatch(path, f"*{pattern}*") for pattern in patterns)]
    with ThreadPoolExecutor(2) as pool:
        total = sum(pool.map(compare, chosen), collections.Counter[str]())
    for kind, count in total.most_common():
        print(f"{count:>7,}  {kind}")
    return int(total["UNEXPLAINED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
