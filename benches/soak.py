"""Mixed calls from many clients while workers are killed at random. Run it with benches/run soak.

It fails if a reply is lost or wrong, or if the server does not return to its starting level.
"""

import argparse
import contextlib
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
from harness import Server, eventually

# Each call adds one to `n`, and then does this. The number is its weight.
CALLS = {
    "pass": 70,
    "print('x' * 100_000)": 6,
    "open('f', 'wb').write(bytes(10**6))": 6,
    "import asyncio; await asyncio.sleep(0.01)": 6,
    "1 / 0": 6,
    "import os; os.abort()": 3,
    "import time; time.sleep(999)": 2,
    "sum(range(10**12))": 0.3,
    "bytearray(2**31 - 99)": 0.7,
}
# What a reply says when state went back further than the call itself.
ADMISSIONS = ["state is lost", "older checkpoint"]


def converse(server: Server, seed: int, calls: int) -> Counter[str]:
    """One client. Its counter must match the replies that it was given."""
    rng, tally, expected = random.Random(seed), Counter[str](), 0
    client = server.connect(rng.choice(["sse", "streamable"])).initialize()
    for code in rng.choices(list(CALLS), list(CALLS.values()), k=calls):
        endless = "999" in code or "10**12" in code
        reply = client.run(f"n = globals().get('n', 0) + 1; print(n)\n{code}", timeout_ms=1000 if endless else 30_000)
        seen = int(first) if (first := reply.split("\n")[0]).isdigit() else None
        tally["replies"] += 1
        if any(words in reply for words in ADMISSIONS) or (seen is None and "undone" not in reply):
            tally["losses stated"] += 1
            expected = None
            continue
        if None not in (seen, expected) and seen != expected + 1:
            tally["wrong"] += 1
        undone = "This call was undone" in reply
        tally["undone"] += undone
        expected = expected if seen is None else seen - undone
    client.close()
    return tally


def kill_at_random(server: Server, stop: threading.Event, tally: Counter[str]) -> None:
    rng = random.Random(0)
    while not stop.wait(0.5):
        with contextlib.suppress(psutil.Error, IndexError):
            rng.choice(server.children("__template")).kill()
            tally["kills"] += 1


def level(server: Server) -> dict[str, Any]:
    process = psutil.Process(server.process.pid)
    return {
        "MB": process.memory_info().rss >> 20,
        "descriptors": process.num_fds(),
        "processes": len(server.children()),
    }


def settled(server: Server) -> dict[str, Any]:
    server.logs("the template is warm")
    server.stdio.ok("1")
    server.stdio.manage("close")
    time.sleep(25)  # Longer than the search for strays and the life of an idle thread.
    return level(server)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=50)
    options = parser.parse_args()
    flags = ["--stdio", "--sse", "--streamable", "--port", "0"]
    with tempfile.TemporaryDirectory() as folder, Server(*flags, cwd=folder) as server:
        eventually(lambda: server.port)
        before, tally, stop, began = settled(server), Counter[str](), threading.Event(), time.monotonic()
        with ThreadPoolExecutor(options.clients + 1) as pool:
            pool.submit(kill_at_random, server, stop, tally)
            try:
                each = options.calls // options.clients
                tallies = list(pool.map(lambda seed: converse(server, seed, each), range(options.clients)))
            finally:
                stop.set()
        took, after = time.monotonic() - began, settled(server)
    tally = sum(tallies, tally)
    print(f"{dict(tally)} in {took:.0f} s\nbefore: {before}\nafter:  {after}")
    grew = after["MB"] > before["MB"] + 16 or any(after[key] > before[key] for key in ["descriptors", "processes"])
    return int(grew or tally["wrong"] > 0 or tally["replies"] != each * options.clients)


if __name__ == "__main__":
    sys.exit(main())
