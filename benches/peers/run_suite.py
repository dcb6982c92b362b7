"""Runs one file of numpy's or pandas' tests inside Pyodide, ours or the stock one, for benches/suites.py.

Each test gets a line in the results as it starts and another as it ends. After a crash, a new run goes on from there.
"""

import importlib
import json
import os
import sys
import types
from typing import Any

SUITES = "/mnt/suites"
# Pyodide's wheel leaves out numpy's compiled helpers. Tests that call them fail on both sides, and the others can run.
HELPERS = [
    "_multiarray_tests",
    "_operand_flag_tests",
    "_rational_tests",
    "_simd",
    "_struct_ufunc_tests",
    "_umath_tests",
]


class Missing(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return type(name, (), {"__init__": lambda *args, **kwargs: None})


class Recorder:
    def __init__(self, path: str) -> None:
        self.path, self.outcome, self.reason = path, "passed", ""

    def write(self, *record: str) -> None:
        with open(self.path, "a") as file:
            print(json.dumps(record), file=file)

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        with open(self.path) as file:
            begun = {json.loads(line)[0] for line in file}
        items[:] = [item for item in items if item.nodeid not in begun and not item.get_closest_marker("slow")]

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.write(report.nodeid, "failed", str(report.longrepr)[-600:])

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.outcome, self.reason = "passed", ""
        self.write(nodeid, "crashed", "")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not report.passed and self.outcome == "passed":
            self.outcome, self.reason = report.outcome, str(report.longrepr)[-1500:]

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self.write(nodeid, self.outcome, self.reason)


def run(test_file: str, results: str) -> None:
    sys.path.append(f"{SUITES}/tools")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    library = importlib.import_module(test_file.partition("_suite")[0])
    # Some tests import others by their installed names.
    if library.__name__ == "pandas":
        library.__path__.append(f"{SUITES}/pandas_suite")
    else:
        library._core.__path__.append(f"{SUITES}/numpy_suite/_core")
        for name in HELPERS:
            helper = sys.modules[f"numpy._core.{name}"] = Missing(name)
            setattr(library._core, name, helper)
    options = ["--assert=plain", "--capture=sys", "--tb=native", "-Werror::RuntimeWarning", "-c", os.devnull]
    options += [f"-pno:{plugin}" for plugin in ("cacheprovider", "faulthandler", "logging")]
    options += ["-qq", "--no-summary", "--import-mode=importlib", f"--rootdir={SUITES}", f"--confcutdir={SUITES}"]
    importlib.import_module("pytest").main([*options, f"{SUITES}/{test_file}"], plugins=[Recorder(results)])
