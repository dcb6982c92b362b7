"""Measures what undo costs, against a server with `--max-undo 0` in the same run. Prints the table of docs/undo.md."""

import contextlib
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness import BINARY
from harness.server import environment
from timed_client import Client

GIGABYTE = 10**9
FILES = 10_000
ROUNDS = 5
SESSIONS = 10
# A row's title, its figure, the ratio or size that is held against its target, and that target.
Row = tuple[str, str, float, float]


def start(root: Path, *flags: str) -> Client:
    client = Client([BINARY, *flags], environment(XDG_DATA_HOME=root / "home"), str(root))
    client.run("import os, shutil, sqlite3", "(no output)")
    client.settle()
    return client


def timed(client: Client, code: str, **arguments: object) -> float:
    """Seconds from the request to the reply, which may have notes on files."""
    began = time.perf_counter()
    result = client.ask("tools/call", {"name": "run_python", "arguments": {"code": code, **arguments}})
    assert not result.get("isError"), result
    return time.perf_counter() - began


def compare(root: Path, title: str, most: float, rounds: int, measure: Callable[[Client], float]) -> Row:
    with start(root) as on, start(root, "--max-undo=0") as off:
        with_undo, without = map(median, zip(*[(measure(on), measure(off)) for _ in range(rounds)], strict=True))
    figure = f"{with_undo / without:.2f} times"
    return title, figure, with_undo / without, most


def plain_call(root: Path) -> Row:
    def measure(client: Client) -> float:
        time.sleep(0.05)
        return client.run("print(6*7)", "42")

    return compare(root, "`print(6*7)`, 50 ms after the last call", 1.1, 30 * ROUNDS, measure)


def deletion(root: Path) -> Row:
    def measure(client: Client) -> float:
        for number in range(FILES):
            (folder := root / f"data/tree/{number % 100}").mkdir(parents=True, exist_ok=True)
            (folder / str(number)).write_bytes(bytes(1000))
        return timed(client, "shutil.rmtree('/mnt/data/tree')")

    return compare(root, f"`shutil.rmtree` of {FILES:,} files", 2, ROUNDS, measure)


def journal_after(root: Path, title: str, code: str) -> Row:
    with start(root) as client:
        timed(client, code)
        sizes = [file.stat().st_size for file in (root / "home").glob("pyodide-mcp/undo/**/*") if file.is_file()]
        undone = client.ask("tools/call", {"name": "manage_session", "arguments": {"action": "undo"}})
        assert sizes and not undone.get("isError"), undone
    return title, f"{sum(sizes) / 1000:.0f} kB of journal", sum(sizes) / 1e6, 1


def append(root: Path) -> Row:
    with (root / "data/log").open("wb") as log:
        log.writelines([b"x" * (GIGABYTE // 1000)] * 1000)
    return journal_after(root, "appending a line to a file of 1 GB", "print('more', file=open('/mnt/data/log', 'a'))")


def update(root: Path) -> Row:
    with contextlib.closing(sqlite3.connect(root / "data/big.db")) as db, db:
        db.execute("create table t (n, padding)")
        db.executemany("insert into t values (0, zeroblob(2000))", [()] * (GIGABYTE // 2000))
    code = "db = sqlite3.connect('/mnt/data/big.db'); db.execute('update t set n = 1 where rowid = 250000')"
    return journal_after(root, "updating one row of a database of 1 GB", f"{code}; db.commit(); db.close()")


def memory(root: Path) -> Row:
    """Old checkpoints are kept with `--max-undo 0` too, so the peer here is a session that has had one step."""

    def megabytes_a_session(steps: int) -> float:
        with start(root) as client:
            before = client.megabytes()
            for session in range(1, SESSIONS + 1):
                for step in range(steps):
                    client.run(f"x = list(range({step})); print(len(x))", str(step), session=session)
            client.settle()
            return (client.megabytes() - before) / SESSIONS

    ten, one = megabytes_a_session(10), megabytes_a_session(1)
    figure = f"{ten:.0f} MB against {one:.1f} MB: {ten / one:.1f} times"
    return "an idle session after ten small steps, against after one", figure, ten / one, 3


def main() -> int:
    print("| Work | Cost |\n|---|---|")
    missed = []
    for part in [plain_call, append, update, deletion, memory]:
        with tempfile.TemporaryDirectory() as root:
            Path(root, "data").mkdir()
            title, figure, value, most = part(Path(root))
        print(f"| {title} | {figure} |", flush=True)
        if value > most:
            missed.append(f"Missed: {title}, where the target is {most}")
    print(*missed, sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
