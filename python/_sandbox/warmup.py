"""Warms up a template (a process that sessions are forked from, and that images are written from).

`main` calls `warm` at the order of src/pool/templates/builder.rs. V8 compiles each function at its first call and
optimises the function once it is hot, and both steps block. The exercises here run typical code to pay that cost ahead.
They must leave nothing that a session could notice.
"""

import collections
import io
import json
import re
import sys
from collections.abc import Callable
from typing import Any

from . import host, seeding, shared_pages


def warm(modules: list[str]) -> None:
    """Imports and exercises `modules`, or exercises Python itself if there are none.

    Reports to the server whether any module was newly imported.
    """
    modules_before = len(sys.modules)
    for module in modules:
        parent, _, name = module.rpartition(".")
        if parent:
            # The name may be that of a function, and not of a module.
            __import__(parent, fromlist=[name])
        else:
            __import__(name)
    if not modules:
        _exercise_python()
    for name, exercise in _EXERCISES.items():
        if name in sys.modules and host.js.claimExercise(name):
            exercise(sys.modules[name])
    # Every session begins by reseeding, so that code is worth compiling too.
    seeding.reseed_new_interpreter()
    host.js.takeWritten()
    host.report("payload", json.dumps(len(sys.modules) > modules_before).encode(), size=None)
    shared_pages.freeze()


def _exercise_python() -> None:
    class Point:
        def __init__(self, x: int) -> None:
            self.x = x

    def fibonacci(n: int) -> int:
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    source = "import os\nfor i in range(9):\n    print(f'{i:>3}', [x * 2 for x in d[i].split(',') if x], end='')\n"
    for _ in range(60):
        fibonacci(19)
        rows = [{"id": Point(i).x, "name": f"item {i}", "price": i / 7, "tags": ("a", i % 3)} for i in range(500)]
        text = json.dumps(sorted(rows, key=lambda row: str(row["name"])))
        json.loads(text)
        collections.Counter(re.findall(r"[a-z]+\s\d+|\w+", text))
        " ".join(set(re.sub(r"\d", "-", text).upper().split()))
        compile(source * 10, "<exercise>", "exec")


def _exercise_numpy(np: Any) -> None:
    values = np.arange(100).reshape(10, 10) / 3
    repr((values.mean(axis=0), values.std(), values @ values, np.sort(values[values > 2]), np.linspace(0, 1)))


def _exercise_pandas(pd: Any) -> None:
    read = pd.read_csv(io.StringIO("k,n,x\n" + "a,1,0.5\nb,2,\n" * 5))
    for frame in read, pd.DataFrame({"k": list("abab") * 50, "n": range(200), "x": [0.5, 1, 2, 3] * 50}):
        groups = frame.groupby("k")
        repr(
            (
                groups["n"].sum().to_dict(),
                groups.agg(["mean", "count"]),
                frame[frame.n > 1].sort_values("x"),
                frame.describe(),
            )
        )
    # V8 optimises a loop only once it has run for long, and not until the next call of its function.
    text = "".join(f"{n % 300},{n / 7},item {n % 77}\n" for n in range(4000))
    names = pd.DataFrame({"n": range(300), "name": [f"name {n}" for n in range(300)]})
    for _ in range(30):
        frame = pd.read_csv(io.StringIO(text), names=["n", "x", "k"])
        frame.groupby("n").agg({"x": ["mean", "sum"]})
        frame.merge(names, on="n")


def _exercise_pyplot(_pyplot: Any) -> None:
    figure = sys.modules["matplotlib.figure"].Figure()
    axes = figure.subplots()
    axes.plot([1, 2], label="line")
    axes.bar(["a", "b"], [1, 2])
    axes.legend()
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")


def _exercise_seaborn(sns: Any) -> None:
    for _ in range(2):
        figure = sys.modules["matplotlib.figure"].Figure()
        sns.histplot([n * n % 101 / 7 for n in range(1000)], bins=30, ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="png")


_EXERCISES: dict[str, Callable[[Any], None]] = {
    "numpy": _exercise_numpy,
    "pandas": _exercise_pandas,
    "matplotlib.pyplot": _exercise_pyplot,
    "seaborn": _exercise_seaborn,
}
