"""Measures how far saves fall behind while clients call back to back. It is the first part of benches/run soak."""

import contextlib
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Server
from harness.stores import Folder

SECONDS = 30
ALLOWED_LAG = 5
# Each load is a cell that every client runs again and again.
LOADS = {
    "small changes": "n = globals().get('n', 0) + 1",
    "busy cores": "import os; noise = os.urandom(2_000_000); sum(range(2_000_000))",
}


def saved_calls(store: Folder) -> dict[str, int]:
    """The last saved call of each session that has a save."""
    records = [json.loads(file.read_bytes()) for file in store.record_files()]
    return {record["name"]: record["save"]["after"]["call"] for record in records if record["save"]}


def measure(clients: int, code: str) -> tuple[int, int, float]:
    """Kills the server under load. Returns the calls answered, those lost, and the longest that one was unsaved."""
    answered: dict[str, list[float]] = {f"client-{number}": [] for number in range(clients)}
    stop, longest = threading.Event(), 0.0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(clients) as pool:
        store = Folder(Path(folder, "state"))
        with Server("--streamable", "--port=0", *store.flags, cwd=folder) as server:

            def keep_calling(name: str) -> None:
                client = server.connect("stateless")
                while not stop.is_set():
                    number = client.start_call("run_python", code=code, session=name)
                    while client.inbox[number].empty() and not stop.wait(0.002):
                        pass
                    if not client.inbox[number].empty():
                        reply = client.reply(number)
                        assert not reply.is_error, reply
                        answered[name].append(time.monotonic())

            callers = [pool.submit(keep_calling, name) for name in answered]
            end = time.monotonic() + SECONDS
            while (now := time.monotonic()) < end:
                saved = saved_calls(store)
                unsaved = [times[saved.get(name, 0) :] for name, times in answered.items()]
                longest = max([longest, *(now - times[0] for times in unsaved if times)])
                time.sleep(0.1)
            stop.set()
            server.kill()
            for caller in callers:
                with contextlib.suppress(OSError):
                    caller.result()
            assert "taken the session over" not in server.log, server.log
        saved = saved_calls(store)
    lost = sum(len(times[saved.get(name, 0) :]) for name, times in answered.items())
    return sum(map(len, answered.values())), lost, longest


def check(clients: int) -> bool:
    lags = []
    for name, code in LOADS.items():
        calls, lost, longest = measure(clients, code)
        print(f"{name}: {calls} calls answered, {lost} lost at SIGKILL; saves were at most {longest:.1f} s behind")
        lags.append(longest)
    return max(lags) <= ALLOWED_LAG
