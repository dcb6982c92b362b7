"""Mixed calls from many clients while workers are killed and the server is restarted. Run it with benches/run soak.

It fails if a reply is lost or wrong, if state is lost for no stated cause, if a save falls more than 5 s behind, if
/healthz does not answer, or if the server does not return to its starting level.
"""

import argparse
import contextlib
import queue
import random
import re
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import nuisance
import psutil
import save_lag
from harness import Reply, Server, request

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
# What a reply says when state went back further than the call itself, and the cause of that.
CAUSES = {
    "stopped without warning": "the server was killed: back to the last save",
    "not saved when its server shut down": "the last save failed: back to the one before",
    "goes back to its last save": "worker and checkpoint were killed: back to the last save",
    "older checkpoint": "the worker was killed before its checkpoint: one call lost",
    "as there is no checkpoint": "worker and checkpoint were killed, with no save: all lost",
}
NO_WORKSPACE = "the server was restarted, and the client has no workspace: all lost"
# The call was not run, or not to its end, because the server was stopping.
STOPPING = re.compile("server is shutting down|server shut down before|session was closed")
REPLY_TIMEOUT = 120
HEALTH_TIMEOUT = 5
TOKEN = "team"
# How far above its starting level the server may end.
SLACK = {"MB": 16, "descriptors": 0, "processes": 0, "threads": 40}


class Deployment:
    """One server at a time, all with the same store."""

    def __init__(self, folder: str, seats: int) -> None:
        self.folder = folder
        self.flags = ["--sse", "--streamable", "--port=0", "--state=state", "--max-total-memory=3GiB"]
        self.flags += [f"--token={TOKEN}", f"--token={nuisance.TOKEN}"]
        self.flags += [f"--max-sessions={2 * seats}", f"--max-owner-sessions={seats}"]
        self.server = self.start()
        self.ending: Server | None = None

    def start(self) -> Server:
        return Server(*self.flags, cwd=self.folder, launcher=["prlimit", "--nofile=1024"])

    def restart(self, by_force: bool) -> None:
        self.ending = self.server
        if by_force:
            self.server.kill()
        self.server.process.terminate()
        self.server.process.wait()
        self.server = self.start()


class User:
    """A client that connects again when the server is restarted."""

    def __init__(self, deployment: Deployment, transport: str, workspace: str | None) -> None:
        self.deployment, self.transport, self.workspace = deployment, transport, workspace
        self.server: Any = None
        self.client: Any = None

    def connect(self) -> bool:
        """Whether that made a new connection."""
        if self.server is self.deployment.server and self.server.process.poll() is None:
            return False
        while True:
            server = self.deployment.server
            with contextlib.suppress(Exception):
                self.client = server.connect(self.transport, token=TOKEN, query=f"?workspace={self.workspace or ''}")
                greeting = {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {},
                    "clientInfo": {"name": "", "version": ""},
                }
                self.server = server
                if self.ask("initialize", greeting):
                    return True
            time.sleep(0.05)

    def ask(self, method: str, params: object) -> Any:
        """None if the server ended first."""
        deadline = time.monotonic() + REPLY_TIMEOUT
        try:
            inbox = self.client.inbox[self.client.start(method, params)]
        except Exception:
            inbox = queue.Queue()
        while time.monotonic() < deadline:
            has_ended = self.server.process.poll() is not None
            with contextlib.suppress(queue.Empty):
                return inbox.get(timeout=0.2)
            if has_ended:
                return None
        raise AssertionError("a running server gave no reply")

    def call(self, tool: str, **arguments: object) -> Reply | None:
        message = self.ask("tools/call", {"name": tool, "arguments": arguments})
        return message and Reply(message)


def converse(deployment: Deployment, seed: int, calls: int, tally: Counter[str]) -> None:
    """One client. Its counter must match the replies that it was given."""
    rng = random.Random(seed)
    user = User(deployment, rng.choice(["sse", "streamable"]), f"client-{seed}" if seed % 5 else None)
    # `n` is from `least` to `most`.
    least = most = 0
    for code in rng.choices(list(CALLS), list(CALLS.values()), k=calls):
        if user.connect() and not user.workspace:
            tally[f"loss: {NO_WORKSPACE}"] += most > 0
            least = most = 0
        endless = "999" in code or "10**12" in code
        code = f"n = globals().get('n', 0) + 1; print(n)\n{code}"
        reply = user.call("run_python", code=code, timeout_ms=1000 if endless else 30_000)
        tally["calls"] += 1
        if reply is None:
            tally["cut off by a restart"] += 1
            # The lost reply may also have been the one to tell of an earlier loss.
            least, most = 0 if user.server.process.returncode else least, most + 1
            continue
        causes = [cause for words, cause in CAUSES.items() if words in reply]
        tally.update(f"loss: {cause}" for cause in causes)
        seen = int(first) if (first := reply.split("\n")[0]).isdigit() else None
        if seen is not None and not (0 if causes else least) < seen <= most + 1:
            tally["wrong"] += 1
            print(f"expected {least + 1} to {most + 1}, and got:\n{reply[-1000:]}")
        if STOPPING.search(reply):
            tally["refused or undone by a restart"] += 1
            user.server.process.wait()
        elif "This call was undone" in reply:
            tally["undone"] += 1
            least, most = (least, most) if seen is None else (seen - 1, seen - 1)
        elif seen is not None:
            least = most = seen
        elif "no room" in reply or "Cannot start Python" in reply or "cannot be resumed" in reply:
            tally["not run, for want of a seat or a process"] += 1
        elif not causes:
            tally["wrong"] += 1
            print(f"no cause was stated:\n{reply[-1000:]}")
        least = 0 if causes else least
    user.connect()
    user.call("manage_session", action="close")
    with contextlib.suppress(OSError):
        user.client.close()


def disturb(deployment: Deployment, stop: threading.Event, last_restart: int, tally: Counter[str]) -> None:
    """Kills a guest twice a second. Until `last_restart` calls were made, it also restarts the server."""
    rng = random.Random(0)
    while not stop.wait(0.5):
        if tally["calls"] < last_restart and rng.random() < 1 / 20:
            by_force = (tally["restarts by SIGKILL"] + tally["restarts by SIGTERM"]) % 2 == 1
            deployment.restart(by_force)
            tally[f"restarts by {'SIGKILL' if by_force else 'SIGTERM'}"] += 1
        with contextlib.suppress(psutil.Error, IndexError):
            rng.choice(deployment.server.children("__template")).kill()
            tally["guests killed"] += 1


def annoy(deed: Callable[[Server], None], deployment: Deployment, stop: threading.Event, tally: Counter[str]) -> None:
    while not stop.wait(10):
        server = deployment.server
        try:
            deed(server)
            tally[f"nuisance: {deed.__name__}"] += 1
        except Exception:
            if server is not deployment.ending:
                raise


def watch_health(deployment: Deployment, stop: threading.Event, tally: Counter[str]) -> None:
    while not stop.wait(0.2):
        server, outcome = deployment.server, "unanswered"
        with contextlib.suppress(Exception):
            port, began = server.port, time.monotonic()
            answer = request(port, "GET", "/healthz")
            if time.monotonic() - began < HEALTH_TIMEOUT:
                outcome = f"{answer.status} {answer.body.decode().strip()}"
        if server is not deployment.ending:
            tally[f"/healthz: {outcome}"] += 1


def level(server: Server) -> dict[str, Any]:
    server.logs("the template is warm")
    client = server.connect("stateless", token=TOKEN, query="?workspace=level")
    # The server holds the data folder open from its first use.
    client.ok("open('/mnt/data/level', 'w').close()")
    time.sleep(2)
    client.manage("close")
    time.sleep(25)  # Longer than the search for strays and the life of an idle thread.
    process = psutil.Process(server.process.pid)
    return {
        "MB": process.memory_info().rss >> 20,
        "descriptors": process.num_fds(),
        "processes": len(server.children()),
        "threads": process.num_threads(),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=50)
    options = parser.parse_args()
    saves_keep_up = save_lag.check(options.clients)
    tally, stop, each = Counter[str](), threading.Event(), options.calls // options.clients
    with tempfile.TemporaryDirectory() as folder:
        deployment = Deployment(folder, options.clients)
        try:
            before, began = level(deployment.server), time.monotonic()
            with ThreadPoolExecutor(options.clients + 2 + len(nuisance.DEEDS)) as pool:
                # The last server does a third of the work, so that what it fails to free shows.
                others = [
                    pool.submit(disturb, deployment, stop, options.calls * 2 // 3, tally),
                    *(pool.submit(annoy, deed, deployment, stop, tally) for deed in nuisance.DEEDS),
                    pool.submit(watch_health, deployment, stop, tally),
                ]
                try:
                    list(pool.map(lambda seed: converse(deployment, seed, each, tally), range(options.clients)))
                finally:
                    stop.set()
                for other in others:
                    other.result()
            nuisance.tidy_up(deployment.server)
            took, after = time.monotonic() - began, level(deployment.server)
        finally:
            deployment.server.stop()
    for what, count in sorted(tally.items()):
        print(f"{count:>7}  {what}")
    print(f"in {took:.0f} s\nbefore: {before}\nafter:  {after}")
    grew = any(after[key] > before[key] + slack for key, slack in SLACK.items())
    return int(grew or not saves_keep_up or tally["wrong"] > 0 or tally["/healthz: unanswered"] > 0)


if __name__ == "__main__":
    sys.exit(main())
